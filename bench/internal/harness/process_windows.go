package harness

import (
	"syscall"
	"time"
)

// CPUTime returns the processor time that the process has used, in user and kernel mode.
func CPUTime() time.Duration {
	var created, exited, kernel, user syscall.Filetime
	if err := syscall.GetProcessTimes(Must(syscall.GetCurrentProcess()), &created, &exited, &kernel, &user); err != nil {
		panic(err)
	}
	span := func(t syscall.Filetime) time.Duration {
		return (time.Duration(t.HighDateTime)<<32 + time.Duration(t.LowDateTime)) * 100 * time.Nanosecond
	}
	return span(kernel) + span(user)
}
