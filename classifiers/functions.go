package classifiers

import (
	"path"
	"reflect"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// lastLabelsFunction counts labels and knows no list of public suffixes, since
// such a list changes, and with it the findings of a stored run.
var lastLabelsFunction = cel.Function("lastLabels", cel.MemberOverload("string_last_labels_int",
	[]*cel.Type{cel.StringType, cel.IntType}, cel.StringType,
	cel.BinaryBinding(func(name, count ref.Val) ref.Val {
		return types.String(lastLabels(string(name.(types.String)), int64(count.(types.Int))))
	})))

func lastLabels(name string, count int64) string {
	if count <= 0 {
		return ""
	}
	dot := len(name)
	for ; count > 0 && dot >= 0; count-- {
		dot = strings.LastIndexByte(name[:dot], '.')
	}
	return name[dot+1:]
}

const underName = "under"

var underFunction = cel.Function(underName, cel.MemberOverload("string_under_list",
	[]*cel.Type{cel.StringType, cel.ListType(cel.StringType)}, cel.BoolType,
	cel.BinaryBinding(func(name, list ref.Val) ref.Val {
		patterns, err := list.ConvertToNative(reflect.TypeFor[[]string]())
		if err != nil {
			return types.WrapErr(err)
		}
		places, err := newPlaces(patterns.([]string))
		if err != nil {
			return types.WrapErr(err)
		}
		return types.Bool(places.cover(string(name.(types.String))))
	})))

var resolveFunction = cel.Function("resolve", cel.MemberOverload("string_resolve_string",
	[]*cel.Type{cel.StringType, cel.StringType}, cel.StringType,
	cel.BinaryBinding(func(link, text ref.Val) ref.Val {
		return types.String(resolve(string(link.(types.String)), string(text.(types.String))))
	})))

// resolve returns where a symbolic link with this text leads, if no other link is on the way.
func resolve(link, text string) string {
	if path.IsAbs(text) {
		return path.Clean(text)
	}
	return path.Join(path.Dir(link), text)
}
