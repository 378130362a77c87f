package importapi

import "github.com/twmb/franz-go/pkg/kmsg"

// This file makes the messages implement kmsg.Request and kmsg.Response.

// versioned is the part that all messages share. The version is in a request's header, and not in its body.
type versioned struct{ version int16 }

// MaxVersion implements kmsg.Request and kmsg.Response.
func (*versioned) MaxVersion() int16 { return MaxVersion }

// SetVersion implements kmsg.Request and kmsg.Response.
func (v *versioned) SetVersion(version int16) { v.version = version }

// GetVersion implements kmsg.Request and kmsg.Response.
func (v *versioned) GetVersion() int16 { return v.version }

// IsFlexible implements kmsg.Request and kmsg.Response.
func (*versioned) IsFlexible() bool { return false }

// NewRequest returns an empty request, or nil if the key is not one of Keys.
func NewRequest(key int16) kmsg.Request {
	switch key {
	case BeginKey:
		return new(BeginRequest)
	case DescribeKey:
		return new(DescribeRequest)
	case AppendKey:
		return new(AppendRequest)
	case StopKey:
		return new(StopRequest)
	case PromoteKey:
		return new(PromoteRequest)
	}
	return nil
}

// Key implements kmsg.Request.
func (*BeginRequest) Key() int16 { return BeginKey }

// AppendTo implements kmsg.Request.
func (r *BeginRequest) AppendTo(dst []byte) []byte { return encode(dst, r) }

// ReadFrom implements kmsg.Request.
func (r *BeginRequest) ReadFrom(src []byte) error { return decode(src, r) }

// ResponseKind implements kmsg.Request.
func (r *BeginRequest) ResponseKind() kmsg.Response { return r.topicsResponse(BeginKey) }

// Key implements kmsg.Request.
func (*DescribeRequest) Key() int16 { return DescribeKey }

// AppendTo implements kmsg.Request.
func (r *DescribeRequest) AppendTo(dst []byte) []byte { return encode(dst, r) }

// ReadFrom implements kmsg.Request.
func (r *DescribeRequest) ReadFrom(src []byte) error { return decode(src, r) }

// ResponseKind implements kmsg.Request.
func (r *DescribeRequest) ResponseKind() kmsg.Response { return r.topicsResponse(DescribeKey) }

// Key implements kmsg.Request.
func (*AppendRequest) Key() int16 { return AppendKey }

// AppendTo implements kmsg.Request.
func (r *AppendRequest) AppendTo(dst []byte) []byte { return encode(dst, r) }

// ReadFrom implements kmsg.Request.
func (r *AppendRequest) ReadFrom(src []byte) error { return decode(src, r) }

// ResponseKind implements kmsg.Request.
func (r *AppendRequest) ResponseKind() kmsg.Response { return &AppendResponse{versioned: r.versioned} }

// Key implements kmsg.Request.
func (*StopRequest) Key() int16 { return StopKey }

// AppendTo implements kmsg.Request.
func (r *StopRequest) AppendTo(dst []byte) []byte { return encode(dst, r) }

// ReadFrom implements kmsg.Request.
func (r *StopRequest) ReadFrom(src []byte) error { return decode(src, r) }

// ResponseKind implements kmsg.Request.
func (r *StopRequest) ResponseKind() kmsg.Response { return r.topicsResponse(StopKey) }

// Key implements kmsg.Request.
func (*PromoteRequest) Key() int16 { return PromoteKey }

// AppendTo implements kmsg.Request.
func (r *PromoteRequest) AppendTo(dst []byte) []byte { return encode(dst, r) }

// ReadFrom implements kmsg.Request.
func (r *PromoteRequest) ReadFrom(src []byte) error { return decode(src, r) }

// ResponseKind implements kmsg.Request.
func (r *PromoteRequest) ResponseKind() kmsg.Response { return r.topicsResponse(PromoteKey) }

func (v *versioned) topicsResponse(key int16) kmsg.Response {
	return &TopicsResponse{versioned: *v, key: key}
}

// Key implements kmsg.Response.
func (r *TopicsResponse) Key() int16 { return r.key }

// AppendTo implements kmsg.Response.
func (r *TopicsResponse) AppendTo(dst []byte) []byte { return encode(dst, r) }

// ReadFrom implements kmsg.Response.
func (r *TopicsResponse) ReadFrom(src []byte) error { return decode(src, r) }

// RequestKind implements kmsg.Response.
func (r *TopicsResponse) RequestKind() kmsg.Request { return NewRequest(r.Key()) }

// Key implements kmsg.Response.
func (r *AppendResponse) Key() int16 { return AppendKey }

// AppendTo implements kmsg.Response.
func (r *AppendResponse) AppendTo(dst []byte) []byte { return encode(dst, r) }

// ReadFrom implements kmsg.Response.
func (r *AppendResponse) ReadFrom(src []byte) error { return decode(src, r) }

// RequestKind implements kmsg.Response.
func (r *AppendResponse) RequestKind() kmsg.Request { return NewRequest(r.Key()) }
