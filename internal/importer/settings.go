package importer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/topicconfig"
)

const (
	retention = "retention.ms"
	// oneTimestampLimit is how Kafka before 3.6 sets both of timestampLimits.
	oneTimestampLimit = "message.timestamp.difference.max.ms"
	largestBatch      = 64 << 20
)

var timestampLimits = []string{"message.timestamp.before.max.ms", "message.timestamp.after.max.ms"}

// translate returns the settings that make a topic here behave as it does at the source, and says what it leaves out.
//
// A value that the topic only inherits from its brokers becomes its own here, unless it equals Varve's default.
// Retention always does, since its default here depends on a flag of the brokers.
func translate(source []client.Setting) (settings map[string]string, omitted []string) {
	settings = map[string]string{}
	for _, s := range withTimestampLimits(source) {
		known, err := topicconfig.Lookup(s.Name)
		matters := known.Support == topicconfig.Honoured && (s.Value != known.Default || s.Name == retention)
		if s.Default && !matters {
			continue
		}
		if err != nil {
			omitted = append(omitted, fmt.Sprintf("%s=%s, which Varve lacks", s.Name, client.Printable(s.Value)))
			continue
		}
		value, note := nearestLegal(s)
		if note != "" {
			omitted = append(omitted, note)
		}
		if value != nil {
			settings[s.Name] = *value
		}
	}
	// Kafka checks this pair only when both are the topic's own.
	if c := topicconfig.Resolve(settings); c.MinCompactionLagMs > c.MaxCompactionLagMs {
		omitted = append(omitted, "max.compaction.lag.ms, which is below min.compaction.lag.ms")
		delete(settings, "max.compaction.lag.ms")
	}
	if _, stated := settings[retention]; !stated {
		settings[retention] = strconv.Itoa(topicconfig.Forever)
	}
	return settings, omitted
}

// nearestLegal returns the value to give a setting here, or nil for none. The note is empty if it is the source's.
func nearestLegal(s client.Setting) (value *string, note string) {
	if topicconfig.Validate(map[string]string{s.Name: s.Value}) == nil {
		return &s.Value, ""
	}
	if size, _ := strconv.Atoi(s.Value); s.Name == "max.message.bytes" && size > largestBatch {
		return new(strconv.Itoa(largestBatch)), fmt.Sprintf("%s=%d, which becomes %d, the most that Varve takes",
			s.Name, size, largestBatch)
	}
	return nil, fmt.Sprintf("%s=%s, which Varve does not take", s.Name, client.Printable(s.Value))
}

// withTimestampLimits replaces the one limit on timestamps by the two that have taken its place, where those are not
// the topic's own.
func withTimestampLimits(source []client.Setting) []client.Setting {
	byName := map[string]client.Setting{}
	for _, s := range source {
		byName[s.Name] = s
	}
	if old, has := byName[oneTimestampLimit]; has {
		for _, name := range timestampLimits {
			if s, has := byName[name]; !has || s.Default && !old.Default {
				byName[name] = client.Setting{Name: name, Value: old.Value, Default: old.Default}
			}
		}
		delete(byName, oneTimestampLimit)
	}
	var settings []client.Setting
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		settings = append(settings, byName[name])
	}
	return settings
}

// sourceSettings is the translated settings of some topics.
type sourceSettings struct {
	values map[string]map[string]string
	// refused has the topics whose settings cannot be read. They are not copied, since their retention is unknown.
	refused map[string]error
	// notes say what is left out, each thing once with its topics, unless that has been said before.
	notes []string
}

func (im *Importer) readSettings(ctx context.Context, topics []string) (sourceSettings, error) {
	described, refused, err := im.source.SettingsOf(ctx, topics)
	if err != nil {
		return sourceSettings{}, atSource(fmt.Errorf("cannot read the topics' settings: %w", err))
	}
	read := sourceSettings{values: map[string]map[string]string{}, refused: refused}
	affected := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(described)) {
		var omitted []string
		read.values[name], omitted = translate(described[name])
		for _, what := range omitted {
			if len(im.unsaid(name+": "+what)) > 0 {
				affected[what] = append(affected[what], name)
			}
		}
	}
	for _, what := range slices.Sorted(maps.Keys(affected)) {
		note := fmt.Sprintf("Not copied: the setting %s, of %s.", what, some(affected[what], ", "))
		read.notes = append(read.notes, note)
	}
	return read, nil
}

func unreadableSettings(err error) string {
	return fmt.Sprintf("its settings at the source cannot be read: %v", err)
}
