package wire

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// textPerElement is how many bytes of a string count as one element.
const textPerElement = 256

// CountElements returns how many elements decoding body into req would make, so that a request can be charged for its
// memory before any is allocated. Each item of an array is one element, and so is each tagged field, each byte inside
// one, and each 256 bytes of a string. Counting stops above limit. A malformed body is left for the decoder to refuse,
// except for a string above Kafka's limit: kmsg would read that, and then fail to write a response that repeats it.
func CountElements(req kmsg.Request, body []byte, limit int) (int, error) {
	c := counter{versionedReader: versionedReader{kbin.Reader{Src: body}, req.IsFlexible()}, limit: limit}
	c.walk(shapeOf(req))
	if c.longestString > math.MaxInt16 {
		return c.elements, fmt.Errorf("%w: a string has %d bytes, and the protocol allows %d",
			ErrMalformed, c.longestString, math.MaxInt16)
	}
	return c.elements, nil
}

// shape is the fields of a structure, as one version puts them on the wire.
type shape []field

type field struct {
	kind  fieldKind
	width int
	// inner is an array's item, or an optional structure.
	inner shape
}

type fieldKind int8

const (
	fixedField fieldKind = iota
	stringField
	bytesField
	arrayField
	optionalField
	taggedFields
)

type counter struct {
	versionedReader
	elements, limit, longestString int
}

func (c *counter) going() bool { return c.Ok() && c.elements <= c.limit }

func (c *counter) walk(s shape) {
	for i := range s {
		switch f := &s[i]; f.kind {
		case fixedField:
			c.Span(f.width)
		case stringField:
			length := len(c.Span(c.stringLen()))
			c.elements += length / textPerElement
			c.longestString = max(c.longestString, length)
		case bytesField:
			c.Span(c.bytesLen())
		case arrayField:
			// The decoder allocates what is claimed, before it finds the items missing.
			items := max(0, int(c.arrayLen()))
			for c.elements += items; items > 0 && c.going(); items-- {
				c.walk(f.inner)
			}
		case optionalField:
			if c.Int8() != -1 {
				c.walk(f.inner)
			}
		case taggedFields:
			for n := c.Uvarint(); n > 0 && c.going(); n-- {
				c.Uvarint()
				c.elements += 1 + len(c.Span(int(c.Uvarint())))
			}
		}
	}
}

func (c *counter) stringLen() int {
	if c.flexible {
		return c.bytesLen()
	}
	return max(0, int(c.Int16()))
}

func (c *counter) bytesLen() int {
	if c.flexible {
		return max(0, int(c.Uvarint())-1)
	}
	return max(0, int(c.Int32()))
}

// shapes holds a shape for each key and version that has been seen.
var shapes sync.Map

func shapeOf(req kmsg.Request) shape {
	id := int32(req.Key())<<16 | int32(req.GetVersion())
	known, ok := shapes.Load(id)
	if !ok {
		probe := NewRequest(kmsg.Key(req.Key()))
		probe.SetVersion(req.GetVersion())
		known, _ = shapes.LoadOrStore(id, prober{probe}.learn(reflect.ValueOf(probe).Elem()))
	}
	return known.(shape)
}

// prober learns the shape of a request from kmsg, which does not publish it. It changes one field at a time, and sees
// what that does to the encoding.
type prober struct{ req kmsg.Request }

// learn returns the shape of v, which is a part of the request.
func (p prober) learn(v reflect.Value) (s shape) {
	if v.Kind() != reflect.Struct {
		return p.learnField(v)
	}
	for i := range v.NumField() {
		if name := v.Type().Field(i).Name; name != "Version" && name != "UnknownTags" {
			s = append(s, p.learnField(v.Field(i))...)
		}
	}
	if p.req.IsFlexible() {
		s = append(s, field{kind: taggedFields})
	}
	return s
}

// learnField returns nothing for a field that is tagged, or not in this version.
func (p prober) learnField(v reflect.Value) shape {
	if v.Kind() == reflect.Struct {
		if !v.CanSet() || IsKafkas(kmsg.Key(p.req.Key())) {
			return nil // Kafka's requests hold a bare structure only as a tagged field.
		}
		return p.learn(v)
	}
	before, original := p.req.AppendTo(nil), reflect.ValueOf(v.Interface())
	defer v.Set(original)
	f, inner := disturb(v)
	after := p.req.AppendTo(nil)
	switch grown := len(after) - len(before); {
	case bytes.Equal(before, after):
		return nil
	case inner.IsValid():
		f.inner = p.learn(inner)
	case f.kind == fixedField && grown != 0, grown > 1:
		return nil // The encoding grew by a tag, so this is a tagged field.
	}
	return shape{f}
}

// disturb gives v another value. For an array or an optional structure, it also returns the item that it put inside.
func disturb(v reflect.Value) (f field, inner reflect.Value) {
	switch v.Interface().(type) {
	case *string:
		v.Set(reflect.ValueOf(new("x")))
		return field{kind: stringField}, inner
	case []byte:
		v.SetBytes([]byte{1})
		return field{kind: bytesField}, inner
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(v.String() + "x")
		return field{kind: stringField}, inner
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		return field{kind: arrayField}, withDefaults(v.Index(0))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return field{kind: optionalField}, withDefaults(v.Elem())
	case reflect.Bool:
		v.SetBool(!v.Bool())
	case reflect.Array:
		v.Index(0).SetUint(1)
	case reflect.Float64:
		v.SetFloat(v.Float() + 1)
	default:
		v.SetInt(v.Int() ^ 1)
	}
	return field{kind: fixedField, width: int(v.Type().Size())}, inner
}

func withDefaults(v reflect.Value) reflect.Value {
	if structure, ok := v.Addr().Interface().(interface{ Default() }); ok {
		structure.Default()
	}
	return v
}
