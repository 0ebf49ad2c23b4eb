package step

// Handle lets a public type, such as atomic.Meter, carry an implementation without exporting its methods.
// The type embeds a Handle, and only code that can import this package can open it.
type Handle struct{ states States }

// Provider is any type that embeds a [Handle].
type Provider interface{ open() States }

// NewHandle returns a handle to states.
func NewHandle(states States) Handle { return Handle{states} }

func (h Handle) open() States { return h.states }

// StatesOf returns what p's handle holds.
func StatesOf(p Provider) States { return p.open() }

// AlgorithmOf is StatesOf for the types of packages atomic and sliding, whose handles hold an Algorithm.
func AlgorithmOf(p Provider) Algorithm { return p.open().(Algorithm) }
