// Package hub gets a model's files from the Hugging Face hub, and reads its tokenizer.
package hub

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/gomlx/go-huggingface/hub"
)

// Folder returns a name that is a folder as it is. Any other is a model on the hub, whose files it downloads into the
// cache that Hugging Face's own tools use. It shows the progress on standard error.
func Folder(name string, files ...string) (string, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return name, nil
	}
	// The library prints its progress to standard output, which is for the results.
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = os.Stderr
	paths, err := hub.New(name).WithAuth(os.Getenv("HF_TOKEN")).DownloadFiles(files...)
	if err != nil {
		return "", fmt.Errorf("%q is no folder, and cannot be downloaded from the hub: %w", name, err)
	}
	return filepath.Dir(paths[0]), nil
}

// TextModel is the files of a model that reads text.
var TextModel = []string{"config.json", "tokenizer.json", "model.safetensors"}
