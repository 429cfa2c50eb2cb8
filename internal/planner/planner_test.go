package planner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// A site sends one workload to a provider that bills by the published rules.
type site struct {
	*Planner
	profile      *provider.Profile
	now          time.Time
	template     Turn
	headWritten  bool
	cost, direct float64
}

func newSite(name, format, model string) *site {
	return &site{Planner: New(), profile: provider.NewCatalog(nil).Lookup(name, format, model), now: time.Unix(1e9, 0)}
}

func claude() *site { return newSite("anthropic", "anthropic", "claude-sonnet-4-6") }
func qwen() *site   { return newSite("bailian", "chat", "qwen3.5-plus") }

// next sends the turn after last, which is the zero Turn for a new conversation.
func (s *site) next(last *Turn, tokens int64, idle time.Duration) Plan {
	s.now = s.now.Add(idle)
	t := s.template
	t.Profile, t.Now, t.Tokens = s.profile, s.now, tokens
	t.Turn, t.Reused, t.Idle, t.Previous = last.Turn+1, last.Tokens, idle, last.Previous
	plan := s.Choose(t)

	bill := func(c Choice, cached int64) float64 {
		r := s.profile.Rates
		read := [choices]float64{r.ImplicitRead, r.Read, r.Read}[c]
		write := [choices]float64{1, r.Write, r.WriteLong}[c]
		if idle > [choices]time.Duration{s.profile.ImplicitTTL, 5 * time.Minute, time.Hour}[c] {
			cached = 0
		}
		return float64(cached)*read + float64(tokens-cached)*write
	}
	var head int64
	if s.headWritten && plan.Head != Unmarked || s.profile.Provider == "bailian" && !plan.Explicit() {
		head = t.Shared
	}
	switch {
	case plan.Choice == Unmarked && plan.Explicit():
		s.cost += bill(plan.Head, head) - float64(tokens-t.Shared)*(TermsOf(s.profile, plan.Head).Write-1)
	case plan.Choice == t.Previous:
		s.cost += bill(plan.Choice, max(t.Reused, head))
	default:
		s.cost += bill(plan.Choice, head)
	}
	if s.profile.Marker == provider.Breakpoint {
		t.Shared = 0 // only whole earlier prompts are found without a marker
	}
	s.direct += bill(Unmarked, max(t.Reused, t.Shared))
	s.headWritten = s.headWritten || plan.Head != Unmarked
	*last = t
	last.Previous = plan.Choice
	return plan
}

// converse runs a whole conversation and returns its choices.
func (s *site) converse(turns int, tokens, growth int64, idle time.Duration) []Choice {
	var last Turn
	var made []Choice
	for i := range int64(turns) {
		made = append(made, s.next(&last, tokens+i*growth, idle).Choice)
	}
	return made
}

func distinct(made []Choice) []Choice { return slices.Compact(made) }

func TestOneShotRequestsCostAtMostOnePercentMore(t *testing.T) {
	for _, gap := range []time.Duration{time.Millisecond, time.Minute, 3 * time.Hour} {
		s, rng := claude(), rand.New(rand.NewPCG(1, 2))
		for range 1000 {
			s.converse(1, 2000+rng.Int64N(30000), 0, gap)
		}
		t.Logf("a request every %v: %.4f of direct", gap, s.cost/s.direct)
		assert.Less(t, s.cost/s.direct, 1.01)
	}
}

func TestOneShotRequestsMarkOnlyTheirSharedHead(t *testing.T) {
	for _, s := range []*site{claude(), qwen(), newSite("openai", "responses", "gpt-6.2-sol")} {
		s.template = Turn{Shared: 8000, SharedIdle: time.Second}
		var plan Plan
		for range 200 {
			plan = s.next(new(Turn), 10000, time.Second)
		}
		assert.Equal(t, Plan{Head: Short}, plan, s.profile.Provider)
		assert.Less(t, s.cost, s.direct, s.profile.Provider)
	}
}

func TestTheTTLOfAHeadFollowsHowOftenItIsSent(t *testing.T) {
	for idle, want := range map[time.Duration]Choice{20 * time.Minute: Long, 3 * time.Hour: Unmarked} {
		s := claude()
		s.template = Turn{Shared: 8000, SharedIdle: idle}
		var plan Plan
		for range 50 {
			plan = s.next(new(Turn), 10000, idle)
		}
		assert.Equal(t, Plan{Head: want}, plan)
	}
}

func TestConversationsThatStartTogetherAreNotOneShots(t *testing.T) {
	s := claude()
	for wave := range 2 {
		all := make([]Turn, 500)
		for turn := range int64(4) {
			for i := range all {
				plan := s.next(&all[i], 5000+500*turn, time.Millisecond)
				if turn > 0 || wave > 0 {
					require.Equal(t, Short, plan.Choice, "wave %d, turn %d, conversation %d", wave, turn+1, i)
				}
			}
		}
	}
}

func TestAFewConversationsOutweighManyOneShots(t *testing.T) {
	s := claude()
	for range 10000 {
		s.converse(1, 5000, 0, time.Millisecond)
	}
	assert.Equal(t, []Choice{Unmarked, Short, Short}, s.converse(3, 5000, 100, time.Second))
	for range 5 {
		s.converse(3, 5000, 100, time.Second)
	}
	assert.Equal(t, []Choice{Short, Short, Short}, s.converse(3, 5000, 100, time.Second))
}

func TestAPrefixThatAlwaysBreaksIsNotWritten(t *testing.T) {
	s, last := claude(), Turn{}
	for range 1000 {
		last.Tokens = 0
		s.next(&last, 5000, time.Second)
	}
	assert.Less(t, s.cost/s.direct, 1.01)
}

func TestBailianTwoTurnWorkloadsStayImplicit(t *testing.T) {
	s := qwen()
	for range 300 {
		require.Equal(t, []Choice{Unmarked, Unmarked}, s.converse(2, 10000, 200, time.Second))
	}
}

func TestBailianLongConversationsGoExplicit(t *testing.T) {
	s := qwen()
	assert.Equal(t, []Choice{Unmarked, Short}, distinct(s.converse(50, 10000, 0, time.Second)))
	assert.Less(t, s.cost, s.direct)

	s.cost, s.direct = 0, 0
	assert.Equal(t, []Choice{Short}, distinct(s.converse(50, 10000, 0, time.Second)))
	assert.InDelta(t, 0.43, 1-s.cost/s.direct, 0.005)
}

func TestTTLFollowsTheWorkloadAndForgets(t *testing.T) {
	s := claude()
	assert.Equal(t, []Choice{Short, Long}, distinct(s.converse(20, 20000, 500, 10*time.Minute)))
	assert.Equal(t, []Choice{Long}, distinct(s.converse(20, 20000, 500, 10*time.Minute)))
	var made []Choice
	for range 200 {
		one := distinct(s.converse(20, 20000, 500, 10*time.Second))
		require.Len(t, one, 1, "a warm conversation was switched")
		made = append(made, one...)
	}
	assert.Equal(t, []Choice{Long, Short}, distinct(made))
}

func TestOneLongGapDoesNotChangeTheTTL(t *testing.T) {
	s, last := claude(), Turn{}
	for i := range int64(20) {
		idle := time.Second
		if i == 10 {
			idle = 10 * time.Minute
		}
		require.Equal(t, Short, s.next(&last, 20000+100*i, idle).Choice)
	}
}

func TestClientAndPolicyLimitTheChoice(t *testing.T) {
	for _, tc := range []struct {
		site     *site
		template Turn
		want     Choice
	}{
		{qwen(), Turn{ClientMarked: true}, Short},
		{qwen(), Turn{ClientMarked: true, TTL: Long}, Short},
		{claude(), Turn{ClientMarked: true, TTL: Short}, Short},
		{claude(), Turn{TTL: Long}, Long},
		{newSite("deepseek", "anthropic", "claude-sonnet-4-6"), Turn{ClientMarked: true}, Unmarked},
		{newSite("openai", "responses", "gpt-6.2-sol"), Turn{ClientMarked: true}, Unmarked},
	} {
		tc.site.template = tc.template
		assert.Equal(t, []Choice{tc.want}, distinct(tc.site.converse(30, 5000, 100, 10*time.Minute)), "%+v", tc.template)
	}
}

func TestAnIneffectiveMarkerIsPaused(t *testing.T) {
	for name, billed := range map[string]usage.Tokens{
		"ignored":    {Input: 5000},
		"never read": {Input: 5000, CacheWrite: 5000},
	} {
		s := claude()
		turn := Turn{Profile: s.profile, Now: s.now, Tokens: 5000, Reused: 4900, Turn: 3, Previous: Short}
		for range failuresToPause {
			plan := s.Choose(turn)
			require.Equal(t, Short, plan.Choice, name)
			assert.True(t, s.Billed(turn, plan, usage.NoTokens()), name)
			assert.False(t, s.Billed(turn, plan, billed), name)
		}
		assert.Equal(t, Unmarked, s.Choose(turn).Choice, name)

		larger, later := turn, turn
		larger.Tokens, larger.Reused, later.Now = 50000, 49000, s.now.Add(pauseLength)
		assert.Equal(t, Short, s.Choose(larger).Choice, name)
		assert.Equal(t, Short, s.Choose(later).Choice, name)
	}
}

func TestALongTTLBilledAsShortIsPaused(t *testing.T) {
	s := claude()
	s.converse(20, 20000, 500, 10*time.Minute)
	turn := Turn{Profile: s.profile, Now: s.now, Tokens: 5000}
	for range failuresToPause {
		plan := s.Choose(turn)
		require.Equal(t, Long, plan.Choice)
		assert.False(t, s.Billed(turn, plan, usage.Tokens{Input: 5000, CacheWrite: 5000}))
	}
	assert.Equal(t, Short, s.Choose(turn).Choice)
}

func TestAHeadThatIsNeverReadIsPaused(t *testing.T) {
	s := claude()
	var plan Plan
	for i := range 50 {
		turn := Turn{Profile: s.profile, Now: s.now.Add(time.Duration(i) * writeDelay), Tokens: 5000, Shared: 4000}
		plan = s.Choose(turn)
		s.Billed(turn, plan, usage.Tokens{Input: 5000, CacheWrite: 4000})
	}
	assert.False(t, plan.Explicit())
}

func TestKeepAliveBridgesTheGapsThatTheWorkloadHas(t *testing.T) {
	for idle, want := range map[time.Duration]int{10 * time.Second: 0, 12 * time.Minute: 2, 20 * time.Minute: 4, 5 * time.Hour: 0} {
		s := claude()
		for range 20 {
			s.converse(10, 20000, 100, idle)
		}
		turn, reads := Turn{Profile: s.profile, Tokens: 20000, Turn: 5}, 0
		for ; ; reads++ {
			after, worth := s.KeepAlive(turn, Short, reads)
			if !worth {
				break
			}
			assert.Equal(t, time.Duration(reads+1)*285*time.Second, after)
		}
		assert.Equal(t, want, reads, idle)
		_, worth := s.KeepAlive(turn, Unmarked, 0)
		assert.False(t, worth)
	}
}

func TestWorkloadsAreBoundedAndApart(t *testing.T) {
	s := claude()
	s.converse(20, 20000, 500, 10*time.Minute)
	var wg sync.WaitGroup
	for g := range 4 {
		wg.Go(func() {
			for i := range maxWorkloads {
				turn := Turn{Workload: fmt.Sprint(g, i), Profile: s.profile, Tokens: 5000}
				assert.Equal(t, Short, s.Choose(turn).Choice)
			}
		})
	}
	wg.Wait()
	assert.Len(t, s.workloads, maxWorkloads)
	reloaded := Turn{Profile: claude().profile, Now: s.now, Tokens: 5000}
	assert.Equal(t, Long, s.Choose(reloaded).Choice)
}

func BenchmarkChoose(b *testing.B) {
	for _, keepAlive := range []bool{false, true} {
		b.Run(fmt.Sprint("keep_alive=", keepAlive), func(b *testing.B) {
			s := claude()
			turn := Turn{Workload: "agent", Profile: s.profile, Now: s.now, Tokens: 50000, Reused: 49000, Turn: 9, Previous: Short, KeepAlive: keepAlive}
			for b.Loop() {
				s.Choose(turn)
			}
		})
	}
}
