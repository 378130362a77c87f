package bucket

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
)

// lifecycleDocument is a store's answer to GET ?lifecycle. It is read here and not by the SDKs, since both skip
// Google's form of a rule in silence, and minio-go keeps only the last of a rule's transitions.
type lifecycleDocument struct {
	XMLName xml.Name
	Rules   []struct {
		amazonRule
		googleRule
	} `xml:"Rule"`
}

// amazonRule is a rule as S3 and MinIO write it.
type amazonRule struct {
	ID, Status string
	// Prefix is where old rules have what newer ones have in Filter.
	Prefix string
	Filter struct {
		amazonFilter
		And amazonFilter
	}
	Expiration, AllVersionsExpiration struct {
		Days int
		Date string
	}
	Classes                     []string `xml:"Transition>StorageClass"`
	NoncurrentVersionExpiration struct{ NoncurrentDays, NewerNoncurrentVersions int }
}

// amazonFilter leaves out the bounds on size, since Varve's objects come in every size.
type amazonFilter struct {
	Prefix  string
	TagKeys []string `xml:"Tag>Key"`
}

// googleRule is a rule as Google Cloud Storage writes it. All of Google's classes can be read at once, so only a rule
// that deletes matters.
type googleRule struct {
	Action    struct{ Delete *struct{} }
	Condition struct {
		Prefixes []string `xml:"MatchesPrefix>Prefix"`
		Suffixes []string `xml:"MatchesSuffix>Suffix"`
		// These select noncurrent versions.
		IsLive                  *bool
		NumberOfNewerVersions   int
		DaysSinceNoncurrentTime *int
		NoncurrentTimeBefore    string
		// These select objects with a custom time, which Varve never sets.
		DaysSinceCustomTime *int
		CustomTimeBefore    string
	}
}

// parseLifecycle returns the enabled rules that select no tag, with their full prefixes.
func parseLifecycle(text []byte) ([]Rule, error) {
	var document lifecycleDocument
	if err := xml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	if !strings.Contains(document.XMLName.Local, "Lifecycle") {
		// A store that does not know the call takes it for a listing.
		return nil, fmt.Errorf("%w: it answers with a %s", ErrUnsupported, document.XMLName.Local)
	}
	var rules []Rule
	for i, rule := range document.Rules {
		rules = append(rules, rule.amazonRule.rules()...)
		// Google's rules have no names.
		rules = append(rules, rule.googleRule.rules(fmt.Sprintf("number %d", i+1))...)
	}
	return rules, nil
}

func (r amazonRule) rules() []Rule {
	if r.Status != "Enabled" || len(r.Filter.TagKeys) > 0 || len(r.Filter.And.TagKeys) > 0 {
		return nil
	}
	rule := Rule{
		ID:                   r.ID,
		Prefix:               cmp.Or(r.Filter.And.Prefix, r.Filter.Prefix, r.Prefix),
		Expires:              r.Expiration.Days > 0 || r.Expiration.Date != "" || r.AllVersionsExpiration.Days > 0,
		Archives:             slices.ContainsFunc(r.Classes, archival),
		ToIntelligentTiering: slices.Contains(r.Classes, intelligentTiering),
	}
	// Each key has one version, so a rule that spares the newest ones removes nothing.
	if old := r.NoncurrentVersionExpiration; old.NewerNoncurrentVersions == 0 {
		rule.OldVersionDays = old.NoncurrentDays
	}
	return []Rule{rule}
}

// rules returns a Rule for each prefix that r names.
func (r googleRule) rules(id string) []Rule {
	when := r.Condition
	if r.Action.Delete == nil || when.NumberOfNewerVersions > 0 ||
		when.DaysSinceCustomTime != nil || when.CustomTimeBefore != "" {
		return nil
	}
	noncurrent := when.IsLive != nil && !*when.IsLive ||
		when.DaysSinceNoncurrentTime != nil || when.NoncurrentTimeBefore != ""
	rule := Rule{ID: id, Suffixes: when.Suffixes, Expires: !noncurrent}
	if when.DaysSinceNoncurrentTime != nil {
		rule.OldVersionDays = *when.DaysSinceNoncurrentTime
	}
	if len(when.Prefixes) == 0 {
		return []Rule{rule}
	}
	var rules []Rule
	for _, rule.Prefix = range when.Prefixes {
		rules = append(rules, rule)
	}
	return rules
}
