// Package leaky names a type that users cannot import in every way that the check must find.
package leaky

import (
	"iter"

	"github.com/sluice/sluice/test/surface/testdata/leaky/internal/hidden"
)

const Constant hidden.Secret = 1

var Nested map[string][]chan *hidden.Secret

func Parameter(...hidden.Secret)            {}
func Result() *unexported                   { return nil }
func TypeArgument() iter.Seq[hidden.Secret] { return nil }
func Constrained[T hidden.Constraint](T)    {}

type OptionWithResult func(*unexported) hidden.Secret

type Generic[T hidden.Constraint] struct{}

type Union interface{ string | hidden.Secret }

type Interface interface{ Method(hidden.Secret) }

type Struct struct {
	Field hidden.Secret
	*unexported
}

type unexported struct{ PromotedField hidden.Secret }

func (*unexported) PromotedMethod(hidden.Secret) {}

// Alias makes its type importable, but not the result of that type's method.
type Alias = hidden.Aliased

// The declarations below are all fine.

func TakesAnAliasedType(hidden.Aliased) error { return nil }

type Option func(*unexported)

type Opaque struct{ field hidden.Secret }

func (Opaque) method(hidden.Secret) {}

type Sealed interface{ method(hidden.Secret) }
