package recipes_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
)

func onePerHour() sluice.Store {
	return sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.TokenBucket{Limit: 1, Per: time.Hour})))
}

func try(handler http.Handler, paths ...string) {
	for _, path := range paths {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, http.NoBody))
		fmt.Printf("%d %q %s\n", w.Code, w.Body, w.Header().Get("RateLimit-Policy"))
	}
}

func verify(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "ok") }

func Example_chi() {
	store := onePerHour()

	router := chi.NewRouter()
	router.Use(httplimit.Middleware(store))

	router.Get("/", verify)
	try(router, "/", "/")
	// Output:
	// 200 "ok" "1/3600s";q=1;w=3600
	// 429 "Too Many Requests\n" "1/3600s";q=1;w=3600
}

func Example_chiByRoute() {
	store, router := onePerHour(), chi.NewRouter()

	byRoute := httplimit.Middleware(store, httplimit.WithKey(httplimit.ByRoute()))
	router.With(byRoute).Get("/verify/{id}", verify)

	router.With(byRoute).Get("/about", verify)
	try(router, "/verify/1", "/verify/2", "/about")
	// Output:
	// 200 "ok" "1/3600s";q=1;w=3600
	// 429 "Too Many Requests\n" "1/3600s";q=1;w=3600
	// 200 "ok" "1/3600s";q=1;w=3600
}

func Example_gin() {
	gin.SetMode(gin.ReleaseMode)
	store := onePerHour()

	limiter := sluice.Must(httplimit.New(store))
	router := gin.New()
	router.Use(func(c *gin.Context) {
		c.Request.Pattern = c.FullPath() // only for ByRoute
		if !limiter.Admit(c.Writer, c.Request) {
			c.Abort()
		}
	})

	router.GET("/", gin.WrapF(verify))
	try(router, "/", "/")
	// Output:
	// 200 "ok" "1/3600s";q=1;w=3600
	// 429 "Too Many Requests\n" "1/3600s";q=1;w=3600
}

func Example_echo() {
	store := onePerHour()

	router := echo.New()
	router.Use(echo.WrapMiddleware(httplimit.Middleware(store)))

	router.GET("/", echo.WrapHandler(http.HandlerFunc(verify)))
	try(router, "/", "/")
	// Output:
	// 200 "ok" "1/3600s";q=1;w=3600
	// 429 "Too Many Requests\n" "1/3600s";q=1;w=3600
}
