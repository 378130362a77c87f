package api

import (
	"reflect"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// FirstError returns the first error code in a response, at any depth, or 0.
func FirstError(resp kmsg.Response) int16 {
	switch resp := resp.(type) {
	case *kmsg.ProduceResponse:
		for i := range resp.Topics {
			for j := range resp.Topics[i].Partitions {
				if code := resp.Topics[i].Partitions[j].ErrorCode; code != 0 {
					return code
				}
			}
		}
		return 0
	case *kmsg.FetchResponse:
		for i := range resp.Topics {
			for j := range resp.Topics[i].Partitions {
				if code := resp.Topics[i].Partitions[j].ErrorCode; code != 0 {
					return code
				}
			}
		}
		return resp.ErrorCode
	}
	// The other APIs are off the hot path, and can afford reflection.
	value := reflect.ValueOf(resp).Elem()
	return errorFieldsOf(value.Type()).first(value)
}

// errorFields says where a struct holds error codes.
type errorFields []errorField

// errorField is a field that is an error code or, if elements is set, a list of structs that hold some.
type errorField struct {
	index    int
	elements errorFields
}

var errorFieldsByType sync.Map

func errorFieldsOf(t reflect.Type) errorFields {
	if known, ok := errorFieldsByType.Load(t); ok {
		return known.(errorFields)
	}
	var fields errorFields
	for i := range t.NumField() {
		switch field := t.Field(i); {
		case field.Name == "ErrorCode":
			fields = append(fields, errorField{index: i})
		case field.Type.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct:
			if elements := errorFieldsOf(field.Type.Elem()); elements != nil {
				fields = append(fields, errorField{i, elements})
			}
		}
	}
	errorFieldsByType.Store(t, fields)
	return fields
}

func (fields errorFields) first(in reflect.Value) (code int16) {
	for _, field := range fields {
		value := in.Field(field.index)
		if field.elements == nil {
			code = int16(value.Int())
		}
		for i := 0; code == 0 && field.elements != nil && i < value.Len(); i++ {
			code = field.elements.first(value.Index(i))
		}
		if code != 0 {
			break
		}
	}
	return code
}
