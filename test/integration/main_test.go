package integration

import (
	"os"
	"testing"

	"github.com/varvelog/varve/base/testkit/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }
