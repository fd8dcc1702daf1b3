// With this file the package compiles for any target, so that editors and go vet can read it.
