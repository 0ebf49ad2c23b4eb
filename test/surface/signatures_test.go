package surface

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestThePublicAPINamesOnlyImportableTypes(t *testing.T) {
	var packages []*types.Package
	require.NoError(t, filepath.WalkDir(rootDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "go.mod" {
			packages = append(packages, loadPublicPackages(t, filepath.Dir(path), "./...")...)
		}
		return err
	}))

	var paths []string
	for _, pkg := range packages {
		paths = append(paths, pkg.Path())
	}
	require.Subset(t, paths, []string{rootModule, rootModule + "/sharded", rootModule + "/redislimit"})

	for _, finding := range findUnimportableTypes(packages) {
		t.Error(finding)
	}
}

func TestUnimportableTypesAreFoundWhereverTheyAreNamed(t *testing.T) {
	assert.ElementsMatch(t, []string{
		"leaky.Alias.Method names hidden.Secret",
		"leaky.Constant names hidden.Secret",
		"leaky.Constrained names hidden.Constraint",
		"leaky.Generic names hidden.Constraint",
		"leaky.Interface.Method names hidden.Secret",
		"leaky.Nested names hidden.Secret",
		"leaky.OptionWithResult names hidden.Secret",
		"leaky.Parameter names hidden.Secret",
		"leaky.Result names leaky.unexported",
		"leaky.Struct.Field names hidden.Secret",
		"leaky.Struct.PromotedField names hidden.Secret",
		"leaky.Struct.PromotedMethod names hidden.Secret",
		"leaky.TypeArgument names hidden.Secret",
		"leaky.Union names hidden.Secret",
	}, findUnimportableTypes(loadPublicPackages(t, ".", "./testdata/leaky")))
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// loadPublicPackages returns the packages that match the pattern in dir, other than commands and internal packages.
func loadPublicPackages(t *testing.T, dir, pattern string) (packages []*types.Package) {
	t.Helper()
	paths := runGo(t, dir, "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, pattern)
	for _, path := range slices.DeleteFunc(paths, isInternal) {
		// A package's export data describes the types of other packages that it uses, too.
		exportData := runGo(t, dir, "list", "-export", "-f", "{{.Export}}", path)[0]
		open := func(string) (io.ReadCloser, error) { return os.Open(exportData) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path)
		require.NoError(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

// findUnimportableTypes describes each place where an exported declaration names a type that users cannot.
func findUnimportableTypes(packages []*types.Package) []string {
	var exported []types.Object
	c := checker{aliased: map[string]bool{}}
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				exported = append(exported, object)
			}
		}
	}
	for _, object := range exported {
		if name, ok := object.(*types.TypeName); ok && name.IsAlias() {
			if target, ok := types.Unalias(name.Type()).(*types.Named); ok {
				c.aliased[fullName(target.Obj())] = true
			}
		}
	}
	for _, object := range exported {
		c.checkDeclaration(object)
	}
	slices.Sort(c.findings)
	return slices.Compact(c.findings)
}

func fullName(object types.Object) string  { return object.Pkg().Path() + "." + object.Name() }
func shortName(object types.Object) string { return object.Pkg().Name() + "." + object.Name() }

type checker struct {
	aliased  map[string]bool // the full names of the types that have an exported alias in a public package
	findings []string
}

func (c *checker) checkDeclaration(object types.Object) {
	where := shortName(object)
	c.checkType(where, object.Type())

	named, isNamed := types.Unalias(object.Type()).(*types.Named)
	if _, isType := object.(*types.TypeName); !isType || !isNamed {
		return
	}
	c.checkConstraints(where, named.TypeParams())
	if function, ok := named.Underlying().(*types.Signature); ok && takesOnlyConfig(function, object.Pkg()) {
		c.checkType(where, function.Results())
	} else {
		c.checkType(where, named.Underlying())
	}
	// The method set of a pointer includes that of the value, and the methods of embedded fields.
	for method := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		c.checkMember(where, method.Obj())
	}
}

// takesOnlyConfig reports whether a function type of pkg has the parameter of `type Option func(*config)`.
// Users pass such values on and never write one, so they have no need to name the struct.
func takesOnlyConfig(function *types.Signature, pkg *types.Package) bool {
	if function.Params().Len() != 1 {
		return false
	}
	pointer, ok := function.Params().At(0).Type().(*types.Pointer)
	if !ok {
		return false
	}
	config, ok := pointer.Elem().(*types.Named)
	return ok && config.Obj().Pkg() == pkg && !config.Obj().Exported()
}

func (c *checker) checkMember(where string, member types.Object) {
	if member.Exported() {
		c.checkType(where+"."+member.Name(), member.Type())
	}
}

func (c *checker) checkConstraints(where string, parameters *types.TypeParamList) {
	for parameter := range parameters.TypeParams() {
		c.checkType(where, parameter.Constraint())
	}
}

func (c *checker) checkType(where string, typ types.Type) {
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		if !c.isImportable(typ.Obj()) {
			c.findings = append(c.findings, where+" names "+shortName(typ.Obj()))
		}
		for argument := range typ.TypeArgs().Types() {
			c.checkType(where, argument)
		}
	case *types.Signature:
		c.checkConstraints(where, typ.TypeParams())
		c.checkType(where, typ.Params())
		c.checkType(where, typ.Results())
	case *types.Tuple:
		for variable := range typ.Variables() {
			c.checkType(where, variable.Type())
		}
	case *types.Struct:
		c.checkFields(where, typ)
	case *types.Interface:
		for method := range typ.Methods() {
			c.checkMember(where, method)
		}
		for embedded := range typ.EmbeddedTypes() {
			c.checkType(where, embedded)
		}
	case *types.Union:
		for term := range typ.Terms() {
			c.checkType(where, term.Type())
		}
	case *types.Map:
		c.checkType(where, typ.Key())
		c.checkType(where, typ.Elem())
	case interface{ Elem() types.Type }: // a pointer, a slice, an array or a channel
		c.checkType(where, typ.Elem())
	}
}

func (c *checker) checkFields(where string, fields *types.Struct) {
	for field := range fields.Fields() {
		c.checkMember(where, field)
		if !field.Embedded() || field.Exported() {
			continue
		}
		// Users cannot name an unexported embedded struct, but they do reach its exported fields.
		embedded := field.Type()
		if pointer, ok := embedded.(*types.Pointer); ok {
			embedded = pointer.Elem()
		}
		if promoted, ok := embedded.Underlying().(*types.Struct); ok {
			c.checkFields(where, promoted)
		}
	}
}

func (c *checker) isImportable(name *types.TypeName) bool {
	predeclared := name.Pkg() == nil
	return predeclared || c.aliased[fullName(name)] || name.Exported() && !isInternal(name.Pkg().Path())
}
