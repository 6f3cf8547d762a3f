"""A quick model of vLLM in virtual time, for tuning the policy and for its tests.

Its three costs were fitted to the mocker. No figure that is reported comes from it.
"""

import heapq
import itertools
from collections import Counter, OrderedDict, deque

from benchmarks.gpu.workloads import CACHE_TOKENS, noisy_seconds
from benchmarks.workload import percentile
from callsheet.contracts.scheduling import Capacity, Traffic
from callsheet.scheduler.forecast import Forecast
from callsheet.scheduler.places import Owner, Place
from callsheet.scheduler.policy import Policy

STEP_SECONDS, SECONDS_TO_ATTEND, SECONDS_TO_READ = 0.0255, 0.19e-6, 90e-6
_STEP_TOKENS, _MAX_SEQUENCES = 8192, 256
_TURN_TOKENS, _TOOL_TOKENS = 45, 90


class Clock:
    def __init__(self):
        self.now, self._due, self._order = 0.0, [], itertools.count()

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), action, arguments))

    def run(self):
        while self._due:
            self.now, _, action, arguments = heapq.heappop(self._due)
            action(*arguments)


class Gpu:
    """Continuous batching, first come first served, over a cache that evicts the least recent."""

    def __init__(self, clock, shared):
        self._clock, self._shared, self._free = clock, shared, CACHE_TOKENS - shared
        self._waiting, self._reading, self._writing = deque(), deque(), []
        self._cache = OrderedDict()  # By run: the tokens that it takes up, and those of use.
        self._steps = self._context = self._cached_total = 0
        self._busy = False

    def request(self, run, prompt, reply, done):
        self._waiting.append((run, prompt - self._shared, reply, done))
        if not self._busy:
            self._busy = True
            self._clock.after(0, self._step)

    def _start(self):
        run, own, reply, done = self._waiting.popleft()
        taken, useful = self._cache.pop(run, (0, 0))
        self._cached_total -= taken
        self._free -= own + reply
        while self._cached_total > max(0, self._free):
            oldest, (size, good) = next(iter(self._cache.items()))
            lost = min(size, self._cached_total - max(0, self._free))
            self._cached_total -= lost
            self._cache[oldest] = size - lost, min(good, size - lost)
            if lost == size:
                del self._cache[oldest]
        self._reading.append([own - useful, (run, own, reply, useful, done)])

    def _step(self):
        while self._writing and self._writing[0][0] <= self._steps:
            run, own, reply, useful, done = heapq.heappop(self._writing)[1]
            self._free += own + reply
            self._context -= self._shared + own
            self._cache[run] = own + reply, own
            self._cached_total += own + reply
            done(useful + self._shared)
        read, attended = 0, self._context
        while read < _STEP_TOKENS:
            if not self._reading:
                fits = self._waiting and sum(self._waiting[0][1:3]) <= self._free
                if not fits or len(self._writing) >= _MAX_SEQUENCES:
                    break
                self._start()
            part = min(self._reading[0][0], _STEP_TOKENS - read)
            self._reading[0][0] -= part
            read += part
            if not self._reading[0][0]:
                call = self._reading.popleft()[1]
                self._context += self._shared + call[1]
                heapq.heappush(self._writing, (self._steps + call[2], call))
        self._steps += 1
        self._busy = bool(read or self._writing)
        if self._busy:
            seconds = STEP_SECONDS + SECONDS_TO_ATTEND * attended + SECONDS_TO_READ * read
            self._clock.after(seconds, self._step)


class Simulation:
    """A workload's runs as bare loops, at most `cap` at once on each replica."""

    def __init__(self, work, cap=None):
        self.work, self.clock, self.counts, self.ended = work, Clock(), Counter(), {}
        self.shared = work.system + _TOOL_TOKENS
        self.gpus = {str(n): Gpu(self.clock, self.shared) for n in range(work.replicas)}
        self._lanes, self._line = deque([*self.gpus] * (cap or len(work.jobs))), deque()
        self._where = {}

    def play(self):
        for number, job in enumerate(self.work.jobs):
            self.clock.after(job.arrives, self.ask, number, 0)
        self.clock.run()
        jobs = self.work.jobs
        seconds = [self.ended[number] - job.arrives for number, job in enumerate(jobs)]
        chats = [each for each, job in zip(seconds, jobs, strict=True) if job.chat]
        return {
            "seconds": max(self.ended.values()),
            "median": percentile(seconds, 0.5),
            "p99": percentile(seconds, 0.99),
            "chat_p95": percentile(chats, 0.95) if chats else None,
            "cached": self.counts["cached"] / self.counts["prompt"],
        }

    def ask(self, number, step):
        if step or self._lanes:
            self._where[number] = self._where[number] if step else self._lanes.popleft()
            self.send(number, step, self._where[number])
        else:
            self._line.append(number)

    def answered(self, number, prompt, reply, cached, last):
        if last:
            self._lanes.append(self._where[number])
            if self._line:
                self.ask(self._line.popleft(), 0)

    def send(self, number, step, replica):
        job = self.work.jobs[number]
        earlier = sum(each.result + _TURN_TOKENS for each in job.steps[:step])
        prompt, now = self.shared + job.request + earlier, job.steps[step]

        def done(cached):
            self.counts.update(prompt=prompt, cached=cached)
            if last := step + 1 == len(job.steps):
                self.ended[number] = self.clock.now
            else:
                self.clock.after(now.tool_seconds, self.ask, number, step + 1)
            self.answered(number, prompt, now.reply, cached, last)

        if self.work.limitless:
            self.clock.after(noisy_seconds(number, step), done, 0)
        else:
            self.gpus[replica].request(number, prompt, now.reply, done)


class Scheduled(Simulation):
    """The same under the policy. Runs are dealt to `runners`, which report twice a second."""

    def __init__(self, work, runners=1):
        super().__init__(work)
        self.policies = [Policy(self.stated()) for _ in range(runners)]
        self._roles = [Forecast(work.system) for _ in range(runners)]
        self._places, self._steps = {}, {}
        self.clock.after(0.5, self._tick)

    def stated(self):
        tokens = CACHE_TOKENS if "capacity" in self.work.tells else None
        return [Capacity(name=name, tokens=tokens) for name in self.gpus]

    def _tick(self):
        now = self.clock.now
        if len(self.policies) > 1:
            reports = [policy.report(now, Traffic()) for policy in self.policies]
            for at, policy in enumerate(self.policies):
                policy.note_others(reports[at], reports[:at] + reports[at + 1 :], now)
        for policy in self.policies:
            self._admit(policy)
        if len(self.ended) < len(self.work.jobs) and now < 10_000:
            self.clock.after(0.5, self._tick)

    def _admit(self, policy):
        for place in policy.admit(self.clock.now):
            self.send(*self._steps[place], place.replica.stated.name)

    def ask(self, number, step):
        job, runner = self.work.jobs[number], number % len(self.policies)
        if not step:
            owner = Owner(
                "default", 0, job.arrives + number / 1e6, str(number) if job.chat else None
            )
            self._places[number] = Place(owner, self._roles[runner])
        place, policy = self._places[number], self.policies[runner]
        self._steps[place] = number, step
        gained = job.steps[step - 1].result + _TURN_TOKENS if step else job.request
        if policy.ask(place, gained, self.clock.now):
            self.send(number, step, place.replica.stated.name)
        else:
            self.counts["queued"] += 1
        self._admit(policy)

    def answered(self, number, prompt, reply, cached, last):
        place, policy = self._places[number], self.policies[number % len(self.policies)]
        told = cached if "cached" in self.work.tells else 0
        policy.answered(place, self.clock.now, prompt, reply, told, last)
        if last:
            policy.leave(place)
        self._admit(policy)
