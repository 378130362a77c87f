package metadata

import (
	"os"
	"testing"

	"github.com/varvelog/varve/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }
