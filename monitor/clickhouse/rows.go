package clickhouse

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"

	chproto "github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2/lib/column"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"

	"amberlab/monitor/event"
)

// Block is rows for one INSERT, by column. A column whose values are all zero is
// left to its default, which spares most of the work on a wide and sparse table.
type Block struct {
	Table   string
	rows    int
	columns []blockColumn
}

// Rows fills a Block from structs, whose fields' JSON names are the columns.
// A field that points to a struct is left out.
type Rows[Row any] struct{ Block }

// NewRows panics if Row has a field of a type that it cannot store.
func NewRows[Row any](table string) *Rows[Row] {
	r := &Rows[Row]{Block{Table: table}}
	r.addFields(reflect.TypeFor[Row](), 0)
	return r
}

// Add keeps the strings, slices and pointers of row, but not row itself.
func (r *Rows[Row]) Add(row *Row) {
	for i := range r.columns {
		c := &r.columns[i]
		if field := unsafe.Add(unsafe.Pointer(row), c.offset); !c.plainlyZero(field) {
			c.take(field, r.rows)
		}
	}
	r.rows++
}

// Len is the number of rows.
func (b *Block) Len() int { return b.rows }

type blockColumn struct {
	name   string
	offset uintptr
	kind   reflect.Kind
	values
}

// plainlyZero spares most of a sparse row's fields the calls that take makes.
func (c *blockColumn) plainlyZero(field unsafe.Pointer) bool {
	switch c.kind {
	case reflect.String:
		return *(*string)(field) == ""
	case reflect.Uint64, reflect.Int64, reflect.Int:
		return *(*uint64)(field) == 0
	case reflect.Uint32:
		return *(*uint32)(field) == 0
	case reflect.Bool:
		return !*(*bool)(field)
	}
	return false
}

// values are one column's, less those that are zero.
type values interface {
	take(field unsafe.Pointer, row int)
	used() bool
	// plainType is the simplest ClickHouse type for the values.
	plainType() column.Type
	appendTo(c column.Interface, rows int) error
}

func (b *Block) addFields(row reflect.Type, offset uintptr) {
	for field := range row.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch t := field.Type; {
		case field.Anonymous:
			b.addFields(t, offset+field.Offset)
		case t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct || t.Elem() == reflect.TypeFor[time.Time]():
			b.columns = append(b.columns, blockColumn{name, offset + field.Offset, t.Kind(), valuesOf(t)})
		}
	}
}

func valuesOf(t reflect.Type) values {
	if t.Kind() == reflect.String {
		return &list[string]{plain: "String", zero: isZero[string], each: reuse()}
	}
	const instant = "DateTime64(9, 'UTC')"
	switch reflect.Zero(t).Interface().(type) {
	case bool:
		return &list[bool]{plain: "Bool", zero: isZero[bool], each: func(v bool) any { return v }}
	case uint16:
		return scalars[uint16]("UInt16")
	case uint32:
		return scalars[uint32]("UInt32")
	case uint64:
		return scalars[uint64]("UInt64")
	case int, int64:
		return scalars[int64]("Int64")
	case float64:
		return scalars[float64]("Float64")
	case time.Time:
		return scalars[time.Time](instant)
	case *uint32:
		return scalars[*uint32]("Nullable(UInt32)")
	case *int:
		return scalars[*int64]("Nullable(Int64)")
	case *float64:
		return scalars[*float64]("Nullable(Float64)")
	case *time.Time:
		return scalars[*time.Time]("Nullable(" + instant + ")")
	case []string:
		return arrays("Array(String)", func(v []string) any { return v })
	case []uint64:
		return arrays("Array(UInt64)", func(v []uint64) any { return v })
	case []event.Ancestor:
		return arrays("Array(Tuple(pid UInt32, comm String))", func(all []event.Ancestor) any {
			tuples := make([][]any, len(all))
			for i, one := range all {
				tuples[i] = []any{one.PID, one.Comm}
			}
			return tuples
		})
	case map[string]string:
		return &list[map[string]string]{
			plain: "Map(String, String)",
			zero:  func(v map[string]string) bool { return len(v) == 0 }, each: func(v map[string]string) any { return v },
		}
	}
	panic(fmt.Sprintf("no ClickHouse type for %s", t))
}

// An int is read as an int64. This fails to compile where they differ.
const _ = unsafe.Sizeof(int(0)) - unsafe.Sizeof(int64(0))

type list[T any] struct {
	all []T
	// rows holds the row of each value.
	rows  []int32
	plain column.Type
	zero  func(T) bool
	// each, if not nil, gives a value as the driver takes it, one row at a time.
	each func(T) any
}

func isZero[T comparable](v T) bool { return v == *new(T) }

func scalars[T comparable](plain column.Type) values { return &list[T]{plain: plain, zero: isZero[T]} }

func arrays[T any](plain column.Type, each func([]T) any) values {
	return &list[[]T]{plain: plain, zero: func(v []T) bool { return len(v) == 0 }, each: each}
}

func (l *list[T]) used() bool             { return len(l.all) > 0 }
func (l *list[T]) plainType() column.Type { return l.plain }

// reuse spares the allocation that making an interface of a string takes, where it is the same as the last.
func reuse() func(string) any {
	var last any = ""
	return func(v string) any {
		if v != last.(string) {
			last = v
		}
		return last
	}
}

func (l *list[T]) take(field unsafe.Pointer, row int) {
	if v := *(*T)(field); !l.zero(v) {
		if n := len(l.all); n == cap(l.all) { // append alone would copy a long column many times
			l.all, l.rows = slices.Grow(l.all, 2*n), slices.Grow(l.rows, 2*n)
		}
		l.all, l.rows = append(l.all, v), append(l.rows, int32(row))
	}
}

func (l *list[T]) appendTo(c column.Interface, rows int) error {
	if l.each == nil {
		whole := l.all
		if len(whole) < rows {
			whole = make([]T, rows)
			for i, row := range l.rows {
				whole[row] = l.all[i]
			}
		}
		_, err := c.Append(whole)
		return err
	}
	empty, next := l.each(*new(T)), 0
	for row := range rows {
		value := empty
		if next < len(l.rows) && int(l.rows[next]) == row {
			value = l.each(l.all[next])
			next++
		}
		if err := c.AppendRow(value); err != nil {
			return err
		}
	}
	return nil
}

// statement returns the start of the INSERT, and the columns that it names.
func (b *Block) statement() (string, []blockColumn) {
	var names []string
	var used []blockColumn
	for _, c := range b.columns {
		if c.used() {
			names, used = append(names, c.name), append(used, c)
		}
	}
	return fmt.Sprintf("INSERT INTO %s (%s)", b.Table, strings.Join(names, ", ")), used
}

// Native returns an INSERT, and its rows in ClickHouse's format of that name.
func (b *Block) Native() (statement string, data []byte, err error) {
	statement, used := b.statement()
	block := proto.NewBlock()
	for i, c := range used {
		if err := block.AddColumn(c.name, c.plainType()); err != nil {
			return "", nil, err
		}
		if err := c.appendTo(block.Columns[i], b.rows); err != nil {
			return "", nil, fmt.Errorf("encode %s.%s: %w", b.Table, c.name, err)
		}
	}
	var out chproto.Buffer
	err = block.Encode(&out, 0)
	return statement, out.Buf, err
}
