package group

import "errors"

// These errors refuse a request, and leave the group as it was.
var (
	ErrInvalidID            = errors.New("the group id is empty or too long")
	ErrNotFound             = errors.New("no such group")
	ErrNotEmpty             = errors.New("the group has members")
	ErrFull                 = errors.New("the group is full")
	ErrTooLarge             = errors.New("the member's data is too large")
	ErrInvalidRequest       = errors.New("invalid request")
	ErrUnknownMember        = errors.New("the group has no such member")
	ErrMemberIDRequired     = errors.New("join again with the member id given")
	ErrStaleGeneration      = errors.New("the generation is not the group's")
	ErrRebalancing          = errors.New("the group is rebalancing")
	ErrInconsistentProtocol = errors.New("the protocol is not one that the group's members share")
	ErrSessionTimeout       = errors.New("the session timeout is out of range")
	ErrFencedInstance       = errors.New("another member has taken this instance id")
	ErrUnreleasedInstance   = errors.New("the instance id is still in use")
	ErrFencedEpoch          = errors.New("the member must give up its partitions and join again")
	ErrStaleEpoch           = errors.New("the member epoch is not the member's current one")
	ErrUnknownAssignor      = errors.New("no such assignor")
	ErrInvalidPattern       = errors.New("the subscription pattern is not valid RE2")
	ErrNeedsEpochs          = errors.New("the request version is too old for a consumer-protocol group")
)

// ErrBadSnapshot means that stored state is damaged or comes from a newer release.
var ErrBadSnapshot = errors.New("unreadable group snapshot")
