package classifiers

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"amberlab/monitor/event"
)

// schema shows CEL the fields of an event under their JSON names. CEL's own view
// of Go structs would make ports and pids unsigned, so that the natural
// event.dst_port == 443 would not compile.
type schema struct {
	types.Provider
	event   *recordType
	records map[string]*recordType
}

type recordType struct {
	celType *types.Type
	fields  map[string]*types.FieldType
	// places has the index of each field in the Go struct.
	places map[string]int
}

type converter func(reflect.Value) ref.Val

var eventSchema = sync.OnceValues(func() (*schema, error) {
	builtIn, err := types.NewRegistry()
	if err != nil {
		return nil, err
	}
	s := &schema{Provider: builtIn, records: map[string]*recordType{}}
	s.event, err = s.describeStruct(reflect.TypeFor[event.Event]())
	return s, err
})

func (s *schema) describeStruct(t reflect.Type) (*recordType, error) {
	rt := &recordType{celType: types.NewObjectType("amberlab." + t.Name()), fields: map[string]*types.FieldType{}, places: map[string]int{}}
	s.records[rt.celType.TypeName()] = rt
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		celType, convert, err := s.describe(f.Type)
		if err != nil {
			return nil, fmt.Errorf("expose %s.%s to rules: %w", t, f.Name, err)
		}
		index := f.Index[0]
		rt.places[name] = index
		rt.fields[name] = &types.FieldType{
			Type:    celType,
			IsSet:   func(target any) bool { return isSet(target.(*record).value.Field(index)) },
			GetFrom: func(target any) (any, error) { return convert(target.(*record).value.Field(index)), nil },
		}
	}
	return rt, nil
}

// isSet treats an empty list as a missing one, as the journal does.
func isSet(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() > 0
	}
	return !v.IsZero()
}

func (s *schema) describe(t reflect.Type) (*types.Type, converter, error) {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Time]():
		// UTC also drops the monotonic reading, which a stored event lacks.
		return types.TimestampType, func(v reflect.Value) ref.Val { return types.Timestamp{Time: v.Interface().(time.Time).UTC()} }, nil
	case t.Kind() == reflect.String:
		return types.StringType, func(v reflect.Value) ref.Val { return types.String(v.String()) }, nil
	case t.Kind() == reflect.Bool:
		return types.BoolType, func(v reflect.Value) ref.Val { return types.Bool(v.Bool()) }, nil
	case zero.CanInt():
		return types.IntType, func(v reflect.Value) ref.Val { return types.Int(v.Int()) }, nil
	case zero.CanUint():
		return types.IntType, func(v reflect.Value) ref.Val { return types.Int(min(v.Uint(), math.MaxInt64)) }, nil
	case zero.CanFloat():
		return types.DoubleType, func(v reflect.Value) ref.Val { return types.Double(v.Float()) }, nil
	case t == reflect.TypeFor[map[string]string]():
		return types.NewMapType(types.StringType, types.StringType), func(v reflect.Value) ref.Val {
			return types.NewStringStringMap(types.DefaultTypeAdapter, v.Interface().(map[string]string))
		}, nil
	case t.Kind() == reflect.Struct:
		rt, err := s.describeStruct(t)
		if err != nil {
			return nil, nil, err
		}
		return rt.celType, func(v reflect.Value) ref.Val { return &record{rt, v} }, nil
	case t.Kind() == reflect.Pointer:
		celType, convert, err := s.describe(t.Elem())
		return celType, func(v reflect.Value) ref.Val {
			if v.IsNil() {
				return convert(reflect.Zero(t.Elem()))
			}
			return convert(v.Elem())
		}, err
	case t.Kind() == reflect.Slice:
		celType, convert, err := s.describe(t.Elem())
		return types.NewListType(celType), func(v reflect.Value) ref.Val {
			items := make([]ref.Val, v.Len())
			for i := range items {
				items[i] = convert(v.Index(i))
			}
			return types.NewRefValList(types.DefaultTypeAdapter, items)
		}, err
	}
	return nil, nil, fmt.Errorf("%s has no CEL type", t)
}

// names returns the name of every field, at any depth.
func (s *schema) names() []string {
	var names []string
	for _, rt := range s.records {
		names = slices.AppendSeq(names, maps.Keys(rt.fields))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *schema) FindStructType(name string) (*types.Type, bool) {
	if rt, ok := s.records[name]; ok {
		return types.NewTypeTypeWithParam(rt.celType), true
	}
	return s.Provider.FindStructType(name)
}

func (s *schema) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	if rt, ok := s.records[name]; ok {
		ft, ok := rt.fields[field]
		return ft, ok
	}
	return s.Provider.FindStructFieldType(name, field)
}
