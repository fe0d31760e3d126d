package doctor

import (
	"debug/elf"
	"errors"
	"fmt"
)

// pluginVersion returns the version of Slurm that a plugin was built for, such as 22.05.8. Every plugin
// exports it as the 32-bit number plugin_version, with one byte for each part.
func pluginVersion(path string) (string, error) {
	file, err := elf.Open(path)
	if err != nil {
		return "", fmt.Errorf("not a shared object: %w", err)
	}
	defer file.Close()
	symbols, _ := file.DynamicSymbols()
	for _, symbol := range symbols {
		if symbol.Name != "plugin_version" || int(symbol.Section) >= len(file.Sections) {
			continue
		}
		section := file.Sections[symbol.Section]
		if section.ReaderAt == nil { // A compressed section cannot be read at an offset.
			break
		}
		var value [4]byte
		if _, err := section.ReadAt(value[:], int64(symbol.Value-section.Addr)); err == nil {
			version := file.ByteOrder.Uint32(value[:])
			return fmt.Sprintf("%02d.%02d.%d", version>>16, version>>8&0xff, version&0xff), nil
		}
	}
	return "", errors.New("not a plugin of Slurm: it has no plugin_version")
}
