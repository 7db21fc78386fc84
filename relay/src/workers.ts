import cluster, { type Worker } from 'node:cluster';
import { fileURLToPath } from 'node:url';
import type { Logger } from '@tacet/runtime/log';
import { workerArguments, workerUrl } from '@tacet/runtime/threads';
import { TacetError } from '@tacet/shared/errors';
import type { Document, DocumentType, GetDocument } from './documents.ts';
import type { RelayPlan } from './plan.ts';
import type { RelayServer } from './server.ts';
import { isCounter, sumSamples, type UsageSample } from './usage.ts';

const ENTRY = workerUrl('./relay.worker', import.meta.url);
const RESTART_MS = 1000;
const EXIT_MS = 5000;

/** Serves one port from several processes, and replaces any that dies. */
export async function startWorkers(first: RelayPlan, getDocument: GetDocument, logger: Logger): Promise<RelayServer> {
  const workers = new Map<Worker, { samples: UsageSample[]; loaded: boolean; exited: Promise<void> }>();
  let plan = first;
  let ofTheDead: UsageSample[] = [];
  let state: 'starting' | 'serving' | 'closing' = 'starting';

  const send = (worker: Worker, message: ToWorker): void => void worker.send(message, () => {});
  const sendPlan = (worker: Worker): void => send(worker, { type: 'plan', plan, logLevel: logger.level });

  const fork = (slot: number): Promise<string> =>
    new Promise((resolve, reject) => {
      cluster.setupPrimary({
        exec: fileURLToPath(ENTRY),
        execArgv: workerArguments(ENTRY),
        args: [String(slot)],
        serialization: 'advanced',
      });
      const worker = cluster.fork();
      const exited = new Promise<void>((done) => worker.process.once('close', done)).then(() => {
        workers.delete(worker);
        ofTheDead = sumSamples([...ofTheDead, ...entry.samples.filter(isCounter)]);
        reject(new TacetError('WORKER_FAILED', 'A relay worker stopped before it could listen.'));
        if (state === 'closing') return;
        logger.error('A worker stopped. Starting another.');
        setTimeout(() => state === 'serving' && fork(slot).catch(() => {}), RESTART_MS).unref();
      });
      const entry = { samples: [] as UsageSample[], loaded: false, exited };
      workers.set(worker, entry);
      worker.on('error', reject).on('message', async (message: FromWorker) => {
        if (message.type === 'samples') entry.samples = message.samples;
        else if (message.type === 'serving') resolve(message.url);
        else if (message.type === 'failed') reject(TacetError.passOn(message.code, message.message));
        else if (message.type === 'document') {
          const document = await getDocument(message.path, message.mediaType);
          send(worker, { type: 'document', key: message.key, document });
        } else {
          entry.loaded = true;
          sendPlan(worker);
        }
      });
    });

  async function close(graceMs: number): Promise<void> {
    state = 'closing';
    const kill = (worker: Worker): void => void worker.process.kill('SIGKILL');
    for (const [worker, { loaded }] of workers) {
      if (loaded) send(worker, { type: 'close', graceMs });
      else kill(worker);
    }
    const overdue = setTimeout(() => [...workers.keys()].forEach(kill), graceMs + EXIT_MS);
    await Promise.all([...workers.values()].map(({ exited }) => exited));
    clearTimeout(overdue);
  }

  const [url = ''] = await Promise.all(Array.from({ length: plan.workers }, (_, slot) => fork(slot))).catch(
    async (error) => {
      await close(0);
      throw error;
    },
  );
  state = 'serving';
  return {
    url,
    close,
    configure(next): void {
      plan = next;
      for (const [worker, { loaded }] of workers) if (loaded) sendPlan(worker);
    },
    samples: () => [...ofTheDead, ...[...workers.values()].flatMap(({ samples }) => samples)],
  };
}

export type ToWorker =
  | { readonly type: 'plan'; readonly plan: RelayPlan; readonly logLevel: string }
  | { readonly type: 'document'; readonly key: string; readonly document: Document }
  | { readonly type: 'close'; readonly graceMs: number };

export type FromWorker =
  | { readonly type: 'loaded' }
  | { readonly type: 'serving'; readonly url: string }
  | { readonly type: 'failed'; readonly code: string; readonly message: string }
  | { readonly type: 'document'; readonly key: string; readonly path: string; readonly mediaType: DocumentType }
  | { readonly type: 'samples'; readonly samples: UsageSample[] };
