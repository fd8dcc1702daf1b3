package headrace

import (
	"context"
	"log/slog"
	"strings"

	"headrace/internal/host"
)

// logHandler sends what log/slog and log are given to the host's log, which adds the time and filters by level.
type logHandler struct {
	// Handler writes the attributes to line.
	slog.Handler
	line *strings.Builder
}

func newLogHandler() logHandler {
	line := &strings.Builder{}
	onlyAttributes := func(groups []string, a slog.Attr) slog.Attr {
		if len(groups) == 0 && (a.Key == slog.TimeKey || a.Key == slog.LevelKey || a.Key == slog.MessageKey) {
			return slog.Attr{}
		}
		return a
	}
	return logHandler{slog.NewTextHandler(line, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: onlyAttributes}), line}
}

func (h logHandler) Handle(ctx context.Context, record slog.Record) error {
	h.line.Reset()
	err := h.Handler.Handle(ctx, record)
	level := "debug"
	for _, known := range []slog.Level{slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
		if record.Level >= known {
			level = strings.ToLower(known.String())
		}
	}
	host.Log(level, strings.TrimSpace(record.Message+" "+h.line.String()))
	return err
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{h.Handler.WithAttrs(attrs), h.line}
}

func (h logHandler) WithGroup(name string) slog.Handler {
	return logHandler{h.Handler.WithGroup(name), h.line}
}
