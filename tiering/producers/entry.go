package producers

import "encoding/binary"

// entry is the compact form of a producer with no open transaction, in memory and in an archive. Its layout is in
// docs/format/database.md. The first byte is the length of the rest, which always fits: there are at most 25 numbers,
// and only 13 of them can take more than five bytes.
type entry []byte

// firstEntry returns the entry that data begins with.
func firstEntry(data []byte) entry { return data[:1+int(data[0])] }

// appendEntry encodes p. It writes each batch as its difference from the one before, which keeps the numbers short.
func appendEntry(data []byte, p Producer) []byte {
	start := len(data)
	data = append(data, 0)
	for _, n := range [...]int64{p.ID, int64(p.Epoch), p.LastOffset, p.SeenAt, int64(p.Count)} {
		data = binary.AppendVarint(data, n)
	}
	newer := recentBatch{BaseOffset: p.LastOffset, MaxTimestamp: p.SeenAt}
	for _, s := range p.Recent[:p.Count] {
		data = binary.AppendVarint(data, int64(s.FirstSequence-newer.FirstSequence))
		data = binary.AppendVarint(data, int64(s.LastSequence-s.FirstSequence))
		data = binary.AppendVarint(data, s.BaseOffset-newer.BaseOffset)
		data = binary.AppendVarint(data, s.MaxTimestamp-newer.MaxTimestamp)
		newer = s
	}
	data[start] = byte(len(data) - start - 1)
	return data
}

func (e entry) id() int64 {
	id, _ := binary.Varint(e[1:])
	return id
}

// decode reports false if the entry is damaged, which only one from an archive can be.
func (e entry) decode() (Producer, bool) {
	rest, whole := e[1:], true
	next := func() int64 {
		value, n := binary.Varint(rest)
		rest, whole = rest[max(n, 0):], whole && n > 0
		return value
	}
	p := Producer{ID: next(), Epoch: int16(next()), LastOffset: next(), SeenAt: next()}
	p.TransactionStart = noTransaction
	count := next()
	if count < 0 || count > maxRecent {
		return Producer{}, false
	}
	p.Count = uint8(count)
	s := recentBatch{BaseOffset: p.LastOffset, MaxTimestamp: p.SeenAt}
	for i := range count {
		s.FirstSequence += int32(next())
		s.LastSequence = s.FirstSequence + int32(next())
		s.BaseOffset += next()
		s.MaxTimestamp += next()
		p.Recent[i] = s
	}
	return p, whole && len(rest) == 0
}

// producer decodes an entry that is known to be whole.
func (e entry) producer() Producer {
	p, _ := e.decode()
	return p
}
