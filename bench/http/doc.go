// Package http times httplimit beside go-chi/httprate, and grpclimit and promlimit beside no limit.
//
// The time that a middleware adds to a request is its row less the row impl=none.
package http
