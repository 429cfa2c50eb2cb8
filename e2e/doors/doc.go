// Package doors holds the conformance suite that runs through every door, and the tests of the real
// binary under real traffic. It has no code but tests.
package doors
