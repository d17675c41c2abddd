// Timers and waits. Deadlines are performance.now() values.

/** Node fires a longer timer at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

export class Deferred<T> {
  readonly promise: Promise<T>;
  isSettled = false;
  #resolve!: (value: T) => void;

  constructor() {
    this.promise = new Promise((resolve) => (this.#resolve = resolve));
  }

  /** False if it was settled already. */
  settle(value: T): boolean {
    if (this.isSettled) return false;
    this.isSettled = true;
    this.#resolve(value);
    return true;
  }
}

/** Gives a function that cancels it. Unless it is awaited, it doesn't keep the process alive. */
export function after(ms: number, job: () => void, isAwaited = false): () => void {
  let timer: NodeJS.Timeout;
  function start(left: number): void {
    const step = Math.min(left, LONGEST_TIMER_MS);
    timer = step < left ? setTimeout(start, step, left - step) : setTimeout(job, Math.max(0, step));
    if (!isAwaited) timer.unref();
  }
  start(ms);
  return () => {
    clearTimeout(timer);
  };
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => after(ms, resolve, true));
}

/** One listener runs all of a signal's jobs, since Node warns of a leak at more than ten. */
const jobsOf = new WeakMap<EventTarget, Set<() => void>>();

function runJobs(this: EventTarget): void {
  for (const job of jobsOf.get(this) ?? []) job();
}

/** Gives a function that stops listening. If it is aborted already, `job` runs now. */
export function onAbort(signal: AbortSignal | undefined, job: () => void): () => void {
  if (signal?.aborted) job();
  if (!signal || signal.aborted) return () => undefined;
  const jobs = jobsOf.get(signal) ?? new Set();
  if (jobs.size === 0) {
    jobsOf.set(signal, jobs);
    signal.addEventListener("abort", runJobs, { once: true });
  }
  jobs.add(job);
  return () => {
    if (jobs.delete(job) && jobs.size === 0) signal.removeEventListener("abort", runJobs);
  };
}

/** Gives undefined at the deadline, or when the signal aborts. */
export async function until<T>(
  work: Promise<T>,
  deadline: number,
  signal?: AbortSignal,
): Promise<T | undefined> {
  const over = new Deferred<undefined>();
  const end = () => over.settle(undefined);
  const stops = [after(Math.ceil(deadline - performance.now()), end, true), onAbort(signal, end)];
  try {
    return await Promise.race([work, over.promise]);
  } finally {
    for (const stop of stops) stop();
  }
}

/** Rejects as soon as the signal aborts. The work goes on, and must tidy up after itself. */
export function abortable<T>(signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
  if (signal === undefined) return work();
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const stop = onAbort(signal, () => {
      reject(signal.reason as Error);
    });
    work().finally(stop).then(resolve, reject);
  });
}
