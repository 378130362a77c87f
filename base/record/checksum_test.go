package record

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestExtendCRCEqualsReadingTheBatches(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	var got, want uint32
	for i := range int64(200) {
		value := make([]byte, random.IntN(1<<random.IntN(22)))
		_, _ = source.Read(value)
		batch, err := Build(None, Anonymous(), Entry{Value: value})
		if err != nil {
			t.Fatal(err)
		}
		batch.Assign(i, 7)
		if got, want = batch.ExtendCRC(got), crc32.Update(want, castagnoli, batch); got != want {
			t.Fatalf("after a batch of %d bytes the CRC is %08x, want %08x", len(batch), got, want)
		}
	}
}
