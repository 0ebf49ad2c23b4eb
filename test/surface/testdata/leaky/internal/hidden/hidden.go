// Package hidden holds the types that package leaky exposes.
package hidden

type Secret int

type Constraint interface{ ~int }

type Aliased struct{}

func (Aliased) Method() Secret { return 0 }
