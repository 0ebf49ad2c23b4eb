// Package recipes tests httplimit with third-party routers and against third-party parsers. It is
// in this module so that none of them enters a user's go.mod.
package recipes
