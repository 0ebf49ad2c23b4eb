// Command report runs the simulations, and writes the results pages and their charts from those
// and from a raw benchmark file, which it copies beside them.
package main

import (
	"bytes"
	"embed"
	"flag"
	"log"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
)

// The templates hold the prose, which must be true whatever the figures are. A figure, or a claim
// about one, comes from a method of page.
//
//go:embed *.md.tmpl
var templates embed.FS

const (
	rawName  = "raw.txt"
	chartDir = "charts"
)

func main() {
	log.SetFlags(0)
	rawPath := flag.String("raw", "../results/"+rawName, "the raw benchmark file")
	dir := flag.String("dir", "../results", "the directory to write")
	flag.Parse()
	files, err := generate(*rawPath)
	if err == nil {
		err = write(*dir, files)
	}
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("Wrote %s", filepath.Join(*dir, "README.md"))
}

// A page is the data of the templates.
type page struct {
	*raw.Run
	Traffic simulations
	files   map[string][]byte
}

// generate returns each file's content, by its path within the results.
func generate(rawPath string) (map[string][]byte, error) {
	run, err := raw.Read(rawPath)
	if err != nil {
		return nil, err
	}
	p := &page{Run: run, files: map[string][]byte{}}
	if p.files[rawName], err = os.ReadFile(rawPath); err != nil { //nolint:gosec // the user names the file
		return nil, err
	}
	if p.Traffic, err = simulate(); err != nil {
		return nil, err
	}
	pages, err := template.New("").Funcs(template.FuncMap{"lower": strings.ToLower}).ParseFS(templates, "*.md.tmpl")
	if err != nil {
		return nil, err
	}
	for _, t := range pages.Templates() {
		var text bytes.Buffer
		if err := t.Execute(&text, p); err != nil {
			return nil, err
		}
		p.files[strings.TrimSuffix(t.Name(), ".tmpl")] = text.Bytes()
	}
	return p.files, nil
}

// embed stores a chart's file, and returns the Markdown that shows it.
func (p *page) embed(name, title string, c interface{ SVG() ([]byte, error) }) (string, error) {
	path := chartDir + "/" + name + ".svg"
	svg, err := c.SVG()
	p.files[path] = svg
	return "![" + title + "](" + path + ")", err
}

func write(dir string, files map[string][]byte) error {
	if err := os.RemoveAll(filepath.Join(dir, chartDir)); err != nil { // removes the charts that are no longer drawn
		return err
	}
	if err := os.MkdirAll(filepath.Join(dir, chartDir), 0o750); err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
