import { extname } from 'node:path';

/** A worker's entry file beside the calling module, which is TypeScript in a checkout and JavaScript once built. */
export function workerUrl(name: `${string}.worker`, importMetaUrl: string): URL {
  return new URL(name + extname(importMetaUrl), importMetaUrl);
}

/** Node's options for a worker. Sources need the parent's loader; a built file would trip over options like `--eval`. */
export function workerArguments(entry: URL): string[] {
  return entry.pathname.endsWith('.ts') ? process.execArgv : [];
}
