package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// MaxElements is the most elements, such as topics and partitions, that a request may have. See CountElements.
const MaxElements = 100_000

// DecodeProduce is req.ReadFrom, except that it allocates only for elements that are really there, and keeps no unknown
// tags. The records point into body.
func DecodeProduce(req *kmsg.ProduceRequest, body []byte) error {
	r := versionedReader{kbin.Reader{Src: body}, req.IsFlexible()}
	if req.Version >= 3 {
		req.TransactionID = r.nullableString()
	}
	req.Acks, req.TimeoutMillis = r.Int16(), r.Int32()
	elements := 0
	for topics := r.arrayLen(); topics > 0 && r.Ok(); topics-- {
		var topic kmsg.ProduceRequestTopic
		if req.Version >= 13 {
			topic.TopicID = r.Uuid()
		} else {
			topic.Topic = r.string()
		}
		partitions := r.arrayLen()
		if elements += 1 + max(0, int(partitions)); elements > MaxElements {
			return fmt.Errorf("%w: it names more than the limit of %d topics and partitions", ErrMalformed, MaxElements)
		}
		for ; partitions > 0 && r.Ok(); partitions-- {
			topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{
				Partition: r.Int32(), Records: r.nullableBytes(),
			})
			r.tags()
		}
		r.tags()
		req.Topics = append(req.Topics, topic)
	}
	r.tags()
	return r.Complete()
}

// versionedReader reads the compact forms in flexible versions.
type versionedReader struct {
	kbin.Reader
	flexible bool
}

func (r *versionedReader) arrayLen() int32 {
	if r.flexible {
		return r.CompactArrayLen()
	}
	return r.ArrayLen()
}

func (r *versionedReader) string() string {
	if r.flexible {
		return r.CompactString()
	}
	return r.String()
}

func (r *versionedReader) nullableString() *string {
	if r.flexible {
		return r.CompactNullableString()
	}
	return r.NullableString()
}

func (r *versionedReader) nullableBytes() []byte {
	if r.flexible {
		return r.CompactNullableBytes()
	}
	return r.NullableBytes()
}

func (r *versionedReader) tags() {
	if r.flexible {
		skipTags(&r.Reader)
	}
}
