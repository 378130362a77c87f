package tiering_test

import (
	"errors"
	"testing"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/journal"
)

// setImport changes the topic's import with none of the steps in between.
func (n *node) setImport(i *model.Import) {
	n.t.Helper()
	edit := func(*model.Import, model.ImportedLogs) (*model.Import, error) { return i, nil }
	n.must(n.db.Topics.ChangeImports(n.ctx(), []model.ImportChange{{Topic: n.topic, Edit: edit}})[0])
	n.must(n.log.Confirm(n.ctx()))
}

// appendLarge stores the first batch of producer 7, so that it needs no space in the buffer for small requests.
func (n *node) appendLarge() (int64, error) {
	receipt, err := n.partition(0).Append(n.ctx(), sequenced(0, "own"), n.request(journal.Large), tiering.Unchecked)
	if n.log.Flush(); err == nil {
		err = receipt.Wait(n.ctx())
	}
	return receipt.BaseOffset, err
}

func TestTheLogItselfRefusesProducersDuringAnImport(t *testing.T) {
	n := newFixture(t).lead(1)
	for state, want := range map[model.ImportState]error{
		model.Adopting:  tiering.ErrNotLeader,
		model.Importing: tiering.ErrImporting,
		model.Promoting: tiering.ErrNotLeader,
	} {
		n.setImport(&model.Import{State: state})
		if _, err := n.appendLarge(); !errors.Is(err, want) {
			t.Errorf("while %s, the error is %v, want %v", state, err, want)
		}
	}
}

// The topic has been promoted, and the marker that aborts an imported transaction is still waiting for space.
func TestNoProducerWritesBeforeTheImportedTransactionsAreAborted(t *testing.T) {
	n := newFixture(t).lead(1)
	n.setImport(&model.Import{State: model.Importing})
	open := recordtest.Build(recordtest.Spec{Transactional: true, ProducerID: 7}, recordtest.Item{})
	receipt := n.partition(0).Import(n.ctx(), open, 0, 1, n.request(journal.Large))
	n.log.Flush()
	n.must(receipt.Wait(n.ctx()))

	release := must.Get(n.log.FillSmallBuffer(n.ctx()))(t)
	n.setImport(&model.Import{State: model.Promoted, Ends: []int64{1}})
	if _, err := n.appendLarge(); !errors.Is(err, tiering.ErrNotLeader) {
		t.Fatalf("before the marker, the error is %v, and not one that producers retry", err)
	}
	release()
	brokertest.Eventually(t, "the marker", func() bool {
		return must.Get(n.partition(0).Bounds())(t).LastStableOffset == 2
	})
	must.Equal(t, "the offset of the retry", int64(2), must.Get(n.appendLarge())(t))
}
