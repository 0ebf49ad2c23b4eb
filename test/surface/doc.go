// Package surface checks what a user gets by importing Sluice: the modules that come with it, and
// the types that its API names.
//
// The tests run the go command on other modules, whose changes Go's test cache does not notice.
// Run them with -count=1, as make test does.
package surface
