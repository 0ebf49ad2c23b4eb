// Package released checks that today's code still serves the users of the released version, commit
// 9e28525. It has two kinds of test:
//
//   - Programs that use every public name in the released manual. They pass against the released code too.
//   - Redis values that the released code wrote, in testdata/redis, with the answers that it gave for them.
//
// A failure here means that an upgrade would break a user's program or lose their counts, so fix the
// library and not the test. Change a program only with an upgrade step in CHANGELOG.md, and never
// regenerate the Redis values from newer code.
package released
