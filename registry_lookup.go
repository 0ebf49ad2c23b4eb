package sluice

import "sync"

// lookup is a call of ruleFor that is under way.
type lookup struct {
	// Set before it finishes. With neither set, those who waited ask for themselves.
	row *row
	err error

	mu       sync.Mutex // held while the answer is put in force
	outdated bool

	finishing sync.Mutex
	finished  bool
	signal    chan struct{} // made on demand, since most lookups meet nobody
}

func (l *lookup) outdate() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outdated = true
}

// done returns a channel that is closed once the lookup has finished.
func (l *lookup) done() <-chan struct{} {
	l.finishing.Lock()
	defer l.finishing.Unlock()
	if l.signal == nil {
		if l.signal = make(chan struct{}); l.finished {
			close(l.signal)
		}
	}
	return l.signal
}

func (l *lookup) finish() {
	l.finishing.Lock()
	defer l.finishing.Unlock()
	if l.finished = true; l.signal != nil {
		close(l.signal)
	}
}
