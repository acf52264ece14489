package classifiers

import (
	"fmt"
	"reflect"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"amberlab/monitor/event"
)

// input is what an expression is evaluated against.
type input struct {
	event record
	// plain is the same event, for the shortcuts.
	plain *event.Event
	// item is the value of the loop variable in a shortcut.
	item string
}

// set takes nil to let go of the event.
func (in *input) set(e *event.Event) { in.plain, in.event.value = e, reflect.ValueOf(e).Elem() }

func (in *input) ResolveName(name string) (any, bool) { return &in.event, name == "event" }

func (*input) Parent() cel.Activation { return nil }

// record is an event, or a struct inside one, as a CEL value.
type record struct {
	of    *recordType
	value reflect.Value
}

func (r *record) Type() ref.Type { return r.of.celType }

func (r *record) Value() any { return r }

func (r *record) Equal(other ref.Val) ref.Val {
	o, ok := other.(*record)
	if !ok || o.of != r.of {
		return types.False
	}
	for name := range r.of.fields {
		if key := types.String(name); r.Get(key).Equal(o.Get(key)) != types.True {
			return types.False
		}
	}
	return types.True
}

// Get serves field access where the checker does not know the type.
func (r *record) Get(name ref.Val) ref.Val {
	text, _ := name.(types.String)
	field, ok := r.of.fields[string(text)]
	if !ok {
		return types.NewErr("no such field: %v", name)
	}
	value, err := field.GetFrom(r)
	if err != nil {
		return types.WrapErr(err)
	}
	return value.(ref.Val)
}

func (r *record) ConvertToType(t ref.Type) ref.Val {
	if t == types.TypeType {
		return r.of.celType
	}
	return types.NewErr("cannot convert %s to %s", r.of.celType, t.TypeName())
}

func (r *record) ConvertToNative(t reflect.Type) (any, error) {
	return nil, fmt.Errorf("cannot convert %s to %s", r.of.celType, t)
}
