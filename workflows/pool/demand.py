"""How many pods the pool will want soon, from what steps announce and how the last ones went."""

from collections.abc import Collection, Iterator
from statistics import StatisticsError, fmean, linear_regression

from trainsmith.runs.messages import ExpectedJobs, Experience, LeaseRequest, PooledPod, Wave

_BOOTS_KEPT, _JOBS_KEPT = 16, 80
# A job that is late is taken to need this share of its expected time again.
_OVERRUN = 0.15
# In boots. An estimate that moves on with the clock would otherwise be looked at without pause.
_SOONEST_LOOK = 0.05


class Foresight:
    """Each run has one wave: the jobs of its newest step, and then those of the next."""

    def __init__(self, experience: Experience, most_pods: int) -> None:
        self._most_pods = most_pods
        self._boots, self._jobs = list(experience.boots), list(experience.jobs)
        self._waves = {wave.outlook.run: wave for wave in experience.waves}
        self._fit: tuple[float, float] | None = None

    def experience(self) -> Experience:
        return Experience(boots=self._boots, jobs=self._jobs, waves=list(self._waves.values()))

    @property
    def knows_enough(self) -> bool:
        """To give up an idle pod early."""
        return bool(self._waves and self._boots)

    def announced(self, outlook: ExpectedJobs, now: float) -> None:
        last = self._waves.pop(outlook.run, None)
        if not outlook.jobs and not outlook.next_jobs:
            return
        # A pool's worth for its own jobs, and one for the next step's.
        wave = Wave(outlook=outlook, opened=now, freed=now, may_boot=2 * self._most_pods)
        if last and last.asked:
            learnt = {"lead": last.first_asked - last.opened, "pause": now - last.freed}
            wave = wave.model_copy(update=learnt)
        self._waves[outlook.run] = wave

    def asked(self, request: LeaseRequest, now: float) -> None:
        if (wave := self._wave_of(request)) and request.workflow_id not in wave.asked:
            first = wave.first_asked if wave.asked else now
            self._change(wave, asked=[*wave.asked, request.workflow_id], first_asked=first)

    def forgone(self, request: LeaseRequest, now: float) -> None:
        if wave := self._wave_of(request):
            self._change(wave, forgone=[*wave.forgone, request.workflow_id], freed=now)

    def booted(self, seconds: float) -> None:
        self._boots = [*self._boots, seconds][-_BOOTS_KEPT:]

    def freed(self, pod: PooledPod, done: bool, now: float) -> None:
        if pod.holder and (wave := self._waves.get(pod.holder.run)):
            self._change(wave, freed=now)
        if pod.holder and pod.holder.size and done:
            self._jobs = [*self._jobs, (pod.holder.size, now - pod.leased_at)][-_JOBS_KEPT:]
            self._fit = None

    def stop_booting(self) -> None:
        """Until the next step. Otherwise a stalled run would buy idle pods for ever."""
        for wave in list(self._waves.values()):
            self._change(wave, may_boot=0)

    def wanted(self, pods: Collection[PooledPod], now: float, boots: float = 1) -> dict[str, int]:
        """How many idle pods each run will want within the time of that many boots."""
        soon = now + boots * self._boot_seconds
        return {
            run: max((n for at, n in self._demand(wave, pods, now) if at <= soon), default=0)
            for run, wave in self._waves.items()
        }

    def next_boot(self, pods: Collection[PooledPod], now: float) -> float | None:
        """When pods should next start to boot, if that is still to come."""
        times = (
            max(at - self._boot_seconds, now + _SOONEST_LOOK * self._boot_seconds)
            for wave in self._waves.values()
            for at, count in self._demand(wave, pods, now)
            if count > 0 and wave.may_boot and at > now + self._boot_seconds
        )
        return min(times, default=None)

    def will_boot(self, now: float) -> bool:
        """Whether a pool with no pod has any to boot, now or later."""
        waves = (wave for wave in self._waves.values() if wave.may_boot)
        return any(count > 0 for wave in waves for _, count in self._demand(wave, [], now))

    def take_boots(self, run: str, count: int) -> list[LeaseRequest]:
        """Whom to name as the buyer of each pod, for as many as the run may still boot."""
        wave = self._waves[run]
        if (count := min(count, wave.may_boot)) < 1:
            return []
        # Once they are called for the next step, a later estimate must not send them away again.
        self._change(wave, may_boot=wave.may_boot - count, called=wave.coming == 0)
        return [wave.outlook.buyer] * count

    @property
    def _boot_seconds(self) -> float:
        return fmean(self._boots or [0.0])

    def _demand(
        self, wave: Wave, pods: Collection[PooledPod], now: float
    ) -> Iterator[tuple[float, int]]:
        """When the rest of this step's jobs will ask, and the next step's, and how many."""
        yield wave.opened + wave.lead, wave.coming
        following = min(wave.outlook.next_jobs, len(wave.asked) + wave.coming)
        held = [pod for pod in pods if pod.holder and pod.holder.run == wave.outlook.run]
        if wave.outlook.overlapping:
            # The next step opens when the one before this has closed.
            older = (pod for pod in held if pod.holder and not self._wave_of(pod.holder))
            end = max((self._end(pod, now) for pod in older), default=now)
            yield now if wave.called else end, following
            return
        end = max((self._end(pod, now) for pod in held), default=wave.freed)
        if wave.coming:
            typical = fmean([seconds for _, seconds in self._jobs] or [0.0])
            end = max(end, max(now, wave.opened + wave.lead) + typical)
        lead = wave.first_asked - wave.opened if wave.asked else wave.lead
        yield now if wave.called else end + wave.pause + lead, following - len(held)

    def _end(self, pod: PooledPod, now: float) -> float:
        seconds = self._seconds(pod.holder.size if pod.holder else 0)
        return max(pod.leased_at + seconds, now + _OVERRUN * seconds)

    def _seconds(self, size: float) -> float:
        """A line through the latest jobs, which is flat if sizes said nothing of times."""
        if self._fit is None and self._jobs:
            sizes, times = zip(*self._jobs, strict=True)
            try:
                slope = max(0.0, linear_regression(sizes, times).slope)
            except StatisticsError:
                slope = 0.0
            self._fit = slope, fmean(times) - slope * fmean(sizes)
        return max(0.0, self._fit[0] * size + self._fit[1]) if self._fit else 0.0

    def _wave_of(self, request: LeaseRequest) -> Wave | None:
        wave = self._waves.get(request.run)
        return wave if wave and wave.outlook.buyer.rank == request.rank else None

    def _change(self, wave: Wave, **fields: object) -> None:
        self._waves[wave.outlook.run] = wave.model_copy(update=fields)
