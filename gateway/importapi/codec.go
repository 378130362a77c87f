package importapi

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kbin"
)

// A message's body is its exported fields in order, each in Kafka's encoding for versions that are not flexible.

func encode(dst []byte, message any) []byte { return appendValue(dst, reflect.ValueOf(message).Elem()) }

func appendValue(dst []byte, v reflect.Value) []byte {
	switch v.Kind() {
	case reflect.Int8:
		return kbin.AppendInt8(dst, int8(v.Int()))
	case reflect.Int16:
		return kbin.AppendInt16(dst, int16(v.Int()))
	case reflect.Int32:
		return kbin.AppendInt32(dst, int32(v.Int()))
	case reflect.Int64:
		return kbin.AppendInt64(dst, v.Int())
	case reflect.String:
		return kbin.AppendString(dst, v.String())
	case reflect.Array:
		return append(dst, v.Bytes()...)
	case reflect.Slice:
		if dst = kbin.AppendArrayLen(dst, v.Len()); isBytes(v) {
			return append(dst, v.Bytes()...)
		}
		for i := range v.Len() {
			dst = appendValue(dst, v.Index(i))
		}
	default:
		for _, field := range v.Fields() {
			if field.CanSet() {
				dst = appendValue(dst, field)
			}
		}
	}
	return dst
}

func isBytes(slice reflect.Value) bool { return slice.Type().Elem().Kind() == reflect.Uint8 }

// decode fills in a message. Its byte slices point into src.
func decode(src []byte, message any) error {
	r := kbin.Reader{Src: src}
	readValue(&r, reflect.ValueOf(message).Elem())
	return r.Complete()
}

func readValue(r *kbin.Reader, v reflect.Value) {
	switch v.Kind() {
	case reflect.Int8:
		v.SetInt(int64(r.Int8()))
	case reflect.Int16:
		v.SetInt(int64(r.Int16()))
	case reflect.Int32:
		v.SetInt(int64(r.Int32()))
	case reflect.Int64:
		v.SetInt(r.Int64())
	case reflect.String:
		v.SetString(r.String())
	case reflect.Array:
		copy(v.Bytes(), r.Span(v.Len()))
	case reflect.Slice:
		readSlice(r, v)
	default:
		for _, field := range v.Fields() {
			if field.CanSet() {
				readValue(r, field)
			}
		}
	}
}

// readSlice allocates only for items that are really there. It leaves an empty slice nil.
func readSlice(r *kbin.Reader, v reflect.Value) {
	v.SetZero()
	n := int(r.ArrayLen())
	if n > 0 && isBytes(v) {
		v.SetBytes(r.Span(n))
		return
	}
	for i := 0; i < n && r.Ok(); i++ {
		v.Grow(1)
		v.SetLen(i + 1)
		readValue(r, v.Index(i))
	}
}
