package scenarios

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"go.yaml.in/yaml/v3"
)

func compileSchema(t *testing.T) *jsonschema.Schema {
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(Schema))
	must(t, err)
	compiler := jsonschema.NewCompiler()
	must(t, compiler.AddResource("scenario.json", doc))
	schema, err := compiler.Compile("scenario.json")
	must(t, err)
	return schema
}

func documents(t *testing.T, source []byte) (all []any) {
	for decoder := yaml.NewDecoder(bytes.NewReader(source)); ; {
		var doc any
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		all = append(all, doc)
	}
}

func load(doc any) error {
	text, err := json.Marshal(doc)
	if err == nil {
		_, err = Parse("s.yaml", text)
	}
	return err
}

func TestSchemaAcceptsTheLibrary(t *testing.T) {
	schema := compileSchema(t)
	for _, from := range append(Library(), "") {
		s, err := New("a: copy", from)
		must(t, err)
		if err := schema.Validate(documents(t, s.Source)[0]); err != nil || s.Name != "a: copy" {
			t.Errorf("%s, copied as %s: %v", from, s.Name, err)
		}
	}
}

// absent stands for a value that is taken out of its map.
type absent struct{}

// visit calls f for each value in a document, with a way to get a copy of the document that has another there.
func visit(path string, value any, with func(any) any, f func(path string, value any, with func(any) any)) {
	f(path, value, with)
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			visit(path+"/"+key, member, func(other any) any { return with(withKey(value, key, other)) }, f)
		}
	case []any:
		for i, item := range value {
			visit(fmt.Sprint(path, "/", i), item, func(other any) any {
				if other == (absent{}) {
					return with(slices.Delete(slices.Clone(value), i, i+1))
				}
				return with(slices.Replace(slices.Clone(value), i, i+1, other))
			}, f)
		}
	}
}

func withKey(m map[string]any, key string, value any) map[string]any {
	m = maps.Clone(m)
	if m[key] = value; value == (absent{}) {
		delete(m, key)
	}
	return m
}

// unknownKeys returns the keys that the schema does not allow in the map at path.
func unknownKeys(err error, path string) (keys []string) {
	fault, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return nil
	}
	if extra, ok := fault.ErrorKind.(*kind.AdditionalProperties); ok && strings.Join(append([]string{""}, fault.InstanceLocation...), "/") == path {
		keys = extra.Properties
	}
	for _, cause := range fault.Causes {
		keys = append(keys, unknownKeys(cause, path)...)
	}
	return keys
}

const nonsense = "qqqqqqqqqqqqqqqqqqqq"

var (
	// The loader lists the keys of a map, or the values of a key, when it is given one like none of them.
	choiceList = regexp.MustCompile(`(?:unknown key "q+" in \S+( file)?|cannot be "q+") \(use ([a-z_, -]+)\)$`)
	// These are the refusals that need no more than the shape of the file.
	ofShape = regexp.MustCompile(`must be a|YAML reads|has no \w+ \(add|has no steps|unknown key|\(use a (whole )?number|is not a (size|duration)|is not absolute|has no effect in the mode|true or false`)
)

func choices(err error) []string {
	match := choiceList.FindStringSubmatch(fmt.Sprint(err))
	if match == nil {
		return nil
	}
	return slices.DeleteFunc(strings.FieldsFunc(match[2], func(r rune) bool { return r == ',' || r == ' ' }), func(word string) bool { return word == "or" })
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	schema := compileSchema(t)
	source, err := os.ReadFile("testdata/shapes.yaml")
	must(t, err)
	// unseen holds the schema's keys that the loader has not yet been seen to take.
	unseen := map[string]any{}
	visit("", documents(t, []byte(Schema))[0], nil, func(path string, value any, _ func(any) any) {
		if keys, ok := value.(map[string]any); ok && strings.HasSuffix(path, "/properties") {
			maps.Copy(unseen, keys)
		}
	})
	everyKey := slices.Collect(maps.Keys(unseen))

	compareKeys := func(path string, m map[string]any, with func(any) any) {
		keys := choices(load(with(withKey(m, nonsense, 1))))
		for _, key := range keys {
			delete(unseen, key)
		}
		// The one key "preset" makes a host's map another kind.
		for _, key := range slices.Concat(everyKey, keys) {
			if _, has := m[key]; keys != nil && !has && key != "preset" {
				if refused := slices.Contains(unknownKeys(schema.Validate(with(withKey(m, key, 1))), path), key); refused == slices.Contains(keys, key) {
					t.Errorf("%s: the loader takes %v, and the schema differs on %s", path, keys, key)
				}
			}
		}
	}
	for _, doc := range documents(t, source) {
		must(t, errors.Join(load(doc), schema.Validate(doc)))
		visit("", doc, func(v any) any { return v }, func(path string, value any, with func(any) any) {
			// The fields of an event are the rule engine's, and are left open.
			if m, ok := value.(map[string]any); ok && m["kind"] != "exec" && m["kind"] != "open" {
				compareKeys(path, m, with)
			}
			if path == "" {
				return
			}
			words := choices(load(with(nonsense)))
			others := []any{absent{}, nonsense, -1, 2_000_000_000_000, []any{[]any{}}, map[string]any{nonsense: []any{}}}
			for _, word := range words {
				others = append(others, documents(t, []byte(word))[0])
			}
			for _, other := range others {
				loaded, valid := load(with(other)), schema.Validate(with(other))
				_, isNumber := other.(int)
				switch {
				// The loader takes a number for any text. The schema may say that it is none.
				case loaded == nil && valid != nil && !isNumber:
					t.Errorf("%s as %v: only the schema refuses it: %v", path, other, valid)
				case loaded != nil && valid == nil && (ofShape.MatchString(loaded.Error()) || other == nonsense && words != nil):
					t.Errorf("%s as %v: only the loader refuses it: %v", path, other, loaded)
				}
			}
		})
	}
	// The loader words its refusal of a phase in another way.
	if delete(unseen, "scoring"); len(unseen) > 0 {
		t.Errorf("only the schema has the keys %v, or testdata/shapes.yaml lacks their map", slices.Collect(maps.Keys(unseen)))
	}
}
