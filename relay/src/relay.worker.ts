/** One of the processes that serve clients under `workers`. Its settings and documents come from its parent. */
import { createLogger } from '@tacet/runtime/log';
import { keepHeapSmall } from '@tacet/runtime/threads';
import { messageOf } from '@tacet/shared/errors';
import type { Document, GetDocument } from './documents.ts';
import type { RelayPlan } from './plan.ts';
import { type RelayServer, startServer } from './server.ts';
import { loadOf, type UsageSample } from './usage.ts';
import type { FromWorker, ToWorker } from './workers.ts';

const send = (message: FromWorker, then = (): void => {}): void => void process.send?.(message, then);

const samplesOf = (server?: RelayServer): UsageSample[] => [
  ...(server?.samples() ?? []),
  ...loadOf(process.argv[2] ?? ''),
];

const asked = new Map<string, { promise: Promise<Document>; resolve(document: Document): void }>();

/** The next request to the parent, shared by the clients that came while an earlier one was under way. */
const following = new Map<string, Promise<Document>>();

/** An answer already on its way may be older than one that another worker has given, so latecomers share the next. */
const getDocument: GetDocument = (path, mediaType) => {
  const key = `${path} ${mediaType}`;
  const earlier = asked.get(key);
  if (earlier) {
    const next =
      following.get(key) ??
      earlier.promise.then(() => {
        following.delete(key);
        return getDocument(path, mediaType);
      });
    following.set(key, next);
    return next;
  }
  let resolve: (document: Document) => void = () => {};
  const promise = new Promise<Document>((settle) => {
    resolve = settle;
  });
  asked.set(key, { promise, resolve });
  send({ type: 'document', key, path, mediaType });
  return promise;
};

async function start(plan: RelayPlan, logLevel: string): Promise<RelayServer | undefined> {
  const logger = createLogger();
  logger.level = logLevel;
  try {
    const server = await startServer(plan, getDocument, logger);
    setInterval(() => send({ type: 'samples', samples: samplesOf(server) }), 1000);
    send({ type: 'serving', url: server.url });
    return server;
  } catch (error) {
    send({ type: 'failed', code: Object(error).code, message: messageOf(error) }, () => process.exit(1));
    return undefined;
  }
}

let starting: Promise<RelayServer | undefined> | undefined;

process.on('message', async (message: ToWorker) => {
  if (message.type === 'document') {
    asked.get(message.key)?.resolve(message.document);
    asked.delete(message.key);
  } else if (message.type === 'plan') {
    if (starting) (await starting)?.configure(message.plan);
    else starting = start(message.plan, message.logLevel);
  } else {
    const server = await starting;
    await server?.close(message.graceMs);
    send({ type: 'samples', samples: samplesOf(server) }, () => process.exit(0));
  }
});

// A terminal or a service manager signals the whole group. The parent decides what follows.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGUSR1', 'SIGUSR2', 'SIGALRM'])
  process.on(signal, () => {});
keepHeapSmall();
send({ type: 'loaded' });
