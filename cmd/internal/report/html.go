package report

import (
	_ "embed" // for the page's template
	"html/template"
	"io"
)

//go:embed page.html
var pageSource string

// WriteHTML writes the report as one page that loads nothing and runs nothing. The results must have timelines.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("page").Funcs(template.FuncMap{"charts": drawCharts}).Parse(pageSource)
	if err != nil {
		return err
	}
	return page.Execute(w, r.document())
}

func drawCharts(s section) ([]template.HTML, error) {
	if s.charts == nil {
		return nil, nil
	}
	var drawn []template.HTML
	for _, c := range s.charts() {
		svg, err := c.SVG()
		if err != nil {
			return nil, err
		}
		drawn = append(drawn, template.HTML(svg)) //nolint:gosec // a chart escapes its own text
	}
	return drawn, nil
}
