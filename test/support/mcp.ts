import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { afterAll } from 'vitest';
import { stopLanes, TACET } from './cli.ts';
import { scratchDir } from './scratch.ts';

export const REVISIONS = ['2026-07-28', '2025-11-25'] as const;
export const HOST_NAME = 'host-of-alice';

const cleanUps: (() => Promise<unknown>)[] = [];
afterAll(async () => {
  for (const cleanUp of cleanUps.reverse()) await cleanUp();
});

/** The official client, held to one revision. */
export async function connectHost(transport, revision: string, options: object = {}) {
  const mode = revision === REVISIONS[0] ? { pin: revision } : 'legacy';
  const client = new Client({ name: HOST_NAME, version: '7.7.7' }, { versionNegotiation: { mode }, ...options } as any);
  cleanUps.push(() => client.close());
  await client.connect(transport);
  const call = (name: string, args: object, more?: object): Promise<any> =>
    client.callTool({ name, arguments: { ...args } }, more);
  const tools = async () => (await client.listTools()).tools;
  return { client, call, tools };
}

export const overHttp = (url: string, headers = {}) =>
  new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });

/** `tacet` as a host starts it. Its background lanes end with the test file. */
export function overStdio(args: string[], env: Record<string, string> = {}) {
  const { XDG_RUNTIME_DIR = scratchDir() } = env;
  cleanUps.push(() => stopLanes(XDG_RUNTIME_DIR));
  return new StdioClientTransport({
    command: process.execPath,
    args: [...TACET, ...args],
    env: { XDG_DATA_HOME: scratchDir(), XDG_RUNTIME_DIR, ...env },
    stderr: 'pipe',
  });
}
