// Package sdk tests the library with the providers' own Go SDKs. It has no code but tests.
package sdk
