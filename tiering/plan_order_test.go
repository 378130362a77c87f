package tiering

import (
	"fmt"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/hot"
)

func TestPlansOfALittleOfLargeObjectsFitInTheCache(t *testing.T) {
	var uses []use
	for row := range int64(20) {
		o := &hot.Object{Key: fmt.Sprint(row), Size: 6 << 20}
		uses = append(uses, use{row, o, 1000}, use{row, o, 1000})
	}
	must.Equal(t, "the last row of the plans", 3, lastRow(uses, newWindow(maxPlannedBytes)))
}
