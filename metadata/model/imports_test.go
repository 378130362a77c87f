package model_test

import (
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
)

func TestAnImportSettlesOnlyOnceEveryPartitionHasItsNewEpoch(t *testing.T) {
	logs := model.ImportedLogs{LowestEpoch: 3, HighestEpoch: 4000, Ends: []int64{0, 0}}
	adopting := must.Get((*model.Import)(nil).Begin(model.ImportSource{}, 7, logs))(t)
	logs.LowestEpoch = logs.HighestEpoch
	must.Equal(t, "the adoption under a leader from before it", model.Adopting, adopting.Settle(logs).State)
	logs.LowestEpoch, logs.HighestEpoch = adopting.MinEpoch, adopting.MinEpoch+5
	importing := adopting.Settle(logs)

	promoting := must.Get(importing.Promote(logs.Ends, logs))(t)
	logs.LowestEpoch = logs.HighestEpoch
	must.Equal(t, "the promotion under a leader from before it", model.Promoting, promoting.Settle(logs).State)
	logs.LowestEpoch = promoting.MinEpoch
	must.Equal(t, "the promotion after it", model.Promoted, promoting.Settle(logs).State)
}

func TestARestoreUndoesWhatItMayHaveLost(t *testing.T) {
	ends := []int64{5, 20, 30}
	must.Equal(t, "an adoption", nil, (&model.Import{State: model.Adopting}).Restored(ends))
	must.Equal(t, "a promotion", model.Importing, (&model.Import{State: model.Promoting}).Restored(ends).State)
	promoted := &model.Import{State: model.Promoted, Ends: []int64{10, 10}}
	must.Equal(t, "the ends of the copy", []int64{5, 10}, promoted.Restored(ends).Ends)
}

func TestASourceIsKnownByItsTopicIDOnceItHasOne(t *testing.T) {
	source := model.ImportSource{Cluster: "kafka"}
	upgraded := model.ImportSource{Cluster: "kafka", Topic: model.TopicID{1}}
	i := must.Get(model.NewImport(source, 0).Resume(upgraded, 0))(t)
	must.Equal(t, "the source", upgraded, must.Get(i.Resume(source, 0))(t).ImportSource)
	upgraded.Topic[0]++
	if _, err := i.Resume(upgraded, 0); err == nil {
		t.Error("another topic of the same name was accepted")
	}
}
