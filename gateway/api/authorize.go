package api

import (
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// Rule says how the requests of one API are authorized. Every API has one, beside its handler, and it asks for the
// rights that Apache Kafka asks for. Handlers know nothing of ACLs.
//
// The rule runs before the handler, unless ACLs are off or the client is a super user. It may take the items that are
// denied out of the request, so that the handler never sees them, and answer them in Decision.Edit.
type Rule[Req kmsg.Request] func(acl *auth.Checker, req Req) Decision

// Decision is what a Rule has decided about one request. The zero value lets the handler run, but denies each
// topic that it looks up.
type Decision struct {
	// Refusal, if set, is sent as the response, and the handler does not run.
	Refusal kmsg.Response
	// Topics is applied to each topic when the handler looks it up. That cannot be done earlier, because a request may
	// name a topic by an id that this broker has yet to read from Postgres.
	Topics TopicRule
	// Edit, if set, changes the handler's response before it is sent.
	Edit func(kmsg.Response)
}

// TopicRule returns the error that denies a topic, or nil. The topic is nil if ref names none that exists.
type TopicRule func(acl *auth.Checker, ref TopicRef, topic *model.Topic) *kerr.Error

// These rules require one operation on each topic. They deny a name whether or not its topic exists.
var (
	ReadTopic     = requireOnTopic(access.Read)
	WriteTopic    = requireOnTopic(access.Write)
	DescribeTopic = requireOnTopic(access.Describe)
	DeleteTopic   = requireOnTopic(access.Delete)
)

func requireOnTopic(op access.Operation) TopicRule {
	return func(acl *auth.Checker, ref TopicRef, topic *model.Topic) *kerr.Error {
		switch {
		case !ref.ByID:
			return acl.Require(op, access.Topic, ref.Name)
		case topic != nil:
			return acl.Require(op, access.Topic, topic.Name)
		}
		return nil
	}
}

// Unless returns r if denial is nil, and otherwise a rule that gives every topic that error.
func (r TopicRule) Unless(denial *kerr.Error) TopicRule {
	if denial == nil {
		return r
	}
	return func(*auth.Checker, TopicRef, *model.Topic) *kerr.Error { return denial }
}

// AllowAnyone is the rule of an API that needs no right.
func AllowAnyone[Req kmsg.Request](*auth.Checker, Req) Decision { return Decision{} }

// RefuseIf allows a request if denial is nil. Otherwise it refuses it, with denial as the response's top-level error.
func RefuseIf(req kmsg.Request, denial *kerr.Error) Decision {
	if denial == nil {
		return Decision{}
	}
	resp := req.ResponseKind()
	// The generated types share the name of this field, but have no method that sets it.
	reflect.ValueOf(resp).Elem().FieldByName("ErrorCode").SetInt(int64(denial.Code))
	return Decision{Refusal: resp}
}

// EditResponse allows a request, and has its response changed by edit.
func EditResponse[Resp kmsg.Response](edit func(Resp)) Decision {
	return Decision{Edit: func(resp kmsg.Response) { edit(resp.(Resp)) }}
}

// Filter keeps the allowed items of a list, and returns the others.
func Filter[T any](items *[]T, allowed func(T) bool) (denied []T) {
	*items = slices.DeleteFunc(*items, func(item T) bool {
		if allowed(item) {
			return false
		}
		denied = append(denied, item)
		return true
	})
	return denied
}

// The error codes of denials.
var (
	TopicDenied   = kerr.TopicAuthorizationFailed.Code
	GroupDenied   = kerr.GroupAuthorizationFailed.Code
	ClusterDenied = kerr.ClusterAuthorizationFailed.Code
)

// DeniedMessage returns the error message that Kafka sends with a denial.
func DeniedMessage() *string { return new("Authorization failed.") }
