// Pulumi's own Kubernetes provider, built from its Go module.
//
// The module's main package embeds two generated files that the module does not ship, so this
// calls the same public entry point. The schema only serves imports and schema queries.
package main

import "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"

func main() {
	provider.Serve("kubernetes", "4.25.0", []byte("{}"), []byte("{}"))
}
