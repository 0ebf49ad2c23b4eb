package conn

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/redislimit/internal/script"
)

// Client is redislimit.Client, which documents it.
type Client interface {
	Connect(ctx context.Context) (primaries []string, err error)
	Do(ctx context.Context, commands [][]string, reply func(i int, texts []string, err error))
}

// Call is one request to the script.
type Call struct {
	Key    string
	OldKey string // the name that an earlier version stored the key under, if that differs; for a heartbeat, the machine's own key
	Arg    string
}

func (c *Call) hasTwoKeys() bool { return c.OldKey != "" && c.OldKey != c.Key }

type result struct {
	text string
	err  error
}

// run sends the calls in as few script calls as the server allows, and calls heard at each of its replies.
// It sends a call again only after a reply which says that nothing ran, so that no charge is made twice.
func (c *Conn) run(ctx context.Context, calls []Call, heard func()) []result {
	results := make([]result, len(calls))
	source, sha := script.Source()
	verb, body := "EVALSHA", sha
	notRun := make([]int, len(calls))
	for i := range notRun {
		notRun[i] = i
	}
	for notRun != nil {
		groups, mixed := [][]int{notRun}, c.mixesKeys.Load()
		if !mixed {
			groups = groupByKey(calls, notRun)
		}
		commands := make([][]string, len(groups))
		for i, group := range groups {
			commands[i] = command(verb, body, calls, group)
		}
		notRun = nil
		loaded := verb == "EVAL"
		c.client.Do(ctx, commands, func(i int, texts []string, err error) {
			if err == nil || isReply(err) {
				heard()
			}
			switch group := groups[i]; {
			case hasCode(err, "NOSCRIPT") && !loaded:
				verb, body, notRun = "EVAL", source, append(notRun, group...)
			case hasCode(err, "CROSSSLOT") && mixed:
				c.mixesKeys.Store(false)
				notRun = append(notRun, group...)
			case hasCode(err, "TRYAGAIN") && slices.ContainsFunc(group, func(i int) bool { return calls[i].hasTwoKeys() }):
				// While a slot moves, a call on two of its keys runs only if both exist.
				calls, notRun = slices.Clone(calls), append(notRun, group...)
				for _, i := range group {
					if calls[i].hasTwoKeys() {
						calls[i].OldKey = calls[i].Key
					}
				}
			default:
				for place, index := range group {
					results[index] = resultOf(texts, place, err)
				}
			}
		})
	}
	return results
}

func groupByKey(calls []Call, indexes []int) (groups [][]int) {
	places := map[string]int{}
	for _, i := range indexes {
		place, seen := places[calls[i].Key]
		if !seen {
			place, places[calls[i].Key], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[place] = append(groups[place], i)
	}
	return groups
}

func command(verb, body string, calls []Call, group []int) []string {
	words := append(make([]string, 0, 4+2*len(group)), verb, body, "")
	var arg strings.Builder
	arg.Grow(len(group) * len(calls[group[0]].Arg))
	for _, i := range group {
		if words = append(words, calls[i].Key); calls[i].OldKey != "" {
			words = append(words, calls[i].OldKey)
		}
		arg.WriteString(calls[i].Arg)
	}
	words[2] = strconv.Itoa(len(words) - 3)
	return append(words, arg.String())
}

func resultOf(texts []string, place int, err error) result {
	switch {
	case err != nil:
		return result{err: classify(err)}
	case place >= len(texts):
		return result{err: classify(ReplyError("the reply is not the script's"))}
	}
	if message, failed := strings.CutPrefix(texts[place], script.ErrorPrefix); failed {
		return result{err: classify(ReplyError(message))}
	}
	return result{text: texts[place]}
}
