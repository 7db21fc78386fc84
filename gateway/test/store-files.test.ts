import { spawnSync } from 'node:child_process';
import { cpSync, readFileSync, renameSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { silentLogger } from '@tacet/runtime/log';
import { NO_BYTES } from '@tacet/shared/call';
import { describe, expect, it, onTestFinished } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { checkState, openState } from '../src/state/index.ts';
import { NEVER, STORE_FILE } from '../src/store/index.ts';
import { bytes, eventually, generationOf, makeKeys, storeProcess } from './fixtures/store-support.ts';
import { answer, requestOf, startNode } from './support/call-node.ts';

async function use(data, work) {
  const state = await openState({ data }, silentLogger);
  return work(state).finally(() => state.close());
}
const spend = (data) => use(data, ({ store }) => store.put('spent', 'token', bytes('x'), NEVER));
const copy = (from, to) => cpSync(from, to, { recursive: true, preserveTimestamps: true });

async function served() {
  const root = scratchDir();
  const data = join(root, 'data');
  return { data, other: join(root, 'other'), generation: await use(data, makeKeys) };
}

describe('a store that may have lost writes has its keys retired, once', () => {
  const restores = {
    'the whole folder is put back': (data, backup) => {
      rmSync(data, { recursive: true });
      copy(backup, data);
    },
    'the store file is written over': (data, backup) =>
      writeFileSync(join(data, STORE_FILE), readFileSync(join(backup, STORE_FILE))),
    'every file is written over': (data, backup) => {
      for (const name of [STORE_FILE, `${STORE_FILE}-seen`, 'origin.json']) {
        writeFileSync(join(data, name), readFileSync(join(backup, name)));
      }
    },
    'the store and the identity are put in a new folder': (data, backup) => {
      rmSync(data, { recursive: true });
      for (const name of [STORE_FILE, 'identity.pem']) copy(join(backup, name), join(data, name));
    },
  };
  it.each(Object.keys(restores))('when %s', async (how) => {
    const { data, other, generation } = await served();
    copy(data, other);
    await spend(data);
    restores[how](data, other);
    expect(await use(data, generationOf)).toBeGreaterThan(generation);
    const next = await use(data, makeKeys);
    expect(await use(data, generationOf)).toBe(next);
  });

  it('in a copy, and not in its original', async () => {
    const { data, other, generation } = await served();
    copy(data, other);
    expect(await use(other, generationOf)).toBeGreaterThan(generation);
    expect(await use(data, generationOf)).toBe(generation);
  });
});

it('a folder that is moved, or whose process is killed, keeps its keys', async () => {
  const { data, other, generation } = await served();
  renameSync(data, other);
  const writer = storeProcess(['write', other, 'a']);
  await eventually(() => expect(writer.lines().length).toBeGreaterThan(30));
  await writer.kill();
  expect(await use(other, generationOf)).toBe(generation);
});

const damages = {
  'is cut short': (file) => truncateSync(file, statSync(file).size / 2),
  'is empty': (file) => truncateSync(file, 0),
  'has damaged pages': (file) => writeFileSync(file, readFileSync(file).fill(0, statSync(file).size / 2)),
  'is not an LMDB file': (file) => writeFileSync(file, 'not a store'.repeat(2000)),
};
it.each(Object.keys(damages))('a store that %s is named, and left as it is', async (cause) => {
  const { data } = await served();
  await use(data, ({ store }) =>
    Promise.all(Array.from({ length: 2000 }, (_, n) => store.put('claims', `${n}`, bytes('x'), NEVER))),
  );
  const file = join(data, STORE_FILE);
  damages[cause](file);
  const before = readFileSync(file);
  const named = { code: 'STORE_DAMAGED', message: expect.stringContaining(`${STORE_FILE}: it ${cause}`) };
  await expect(openState({ data }, silentLogger)).rejects.toMatchObject(named);
  await expect(checkState({ data })).rejects.toMatchObject(named);
  expect(readFileSync(file).equals(before)).toBe(true);
});

it('a second gateway on a folder is refused, and takes over the moment the first is killed', async () => {
  const { data } = await served();
  const first = storeProcess(['serve', data]);
  await eventually(() => expect(first.lines()).toEqual(['serving']));
  const serve = () => openState({ data }, silentLogger, { serve: true });
  await expect(serve()).rejects.toMatchObject({
    code: 'STORE_IN_USE',
    message: expect.stringMatching(/Another gateway/),
  });
  await spend(data);
  await first.kill();
  const second = await serve();
  onTestFinished(() => second.close());
});

it.each([0, 5])('after a restore, new calls run and none runs again, from a clock %i min ahead', async (ahead) => {
  const { data, other } = await served();
  copy(data, other);
  let runs = 0;
  const handle = async () => {
    runs++;
    return answer();
  };
  const minute = Math.floor(Date.now() / 60_000) + ahead;
  const opening = { minute, agent: 'a', operation: 'SendMessage', credential: NO_BYTES, length: requestOf().length };
  const first = {
    callId: Buffer.alloc(16, 1),
    poll: 1,
    ack: 0,
    abort: false,
    offset: 0,
    opening,
    data: requestOf(),
  };
  await use(data, ({ store }) => startNode({ store, handle }).ask(first));
  await use(other, async ({ store }) => {
    const node = startNode({ store, handle });
    expect(JSON.stringify(await node.ask({ ...first, poll: 2 }))).toContain('OUTCOME_UNKNOWN');
    expect(runs).toBe(1);
    await node.call().open();
    await eventually(() => expect(runs).toBe(2));
  });
});

describeWith(['unshare'], 'in two containers', () => {
  const contained = ['unshare', '--user', '--map-root-user', '--pid', '--fork', '--kill-child'];
  it('the second process with the same id is told so', async (test) => {
    if (spawnSync('unshare', [...contained.slice(1), 'true']).status !== 0) test.skip('needs user namespaces');
    const { data } = await served();
    const first = storeProcess(['serve', data], contained);
    await eventually(() => expect(first.lines()).toEqual(['serving']));
    const second = storeProcess(['serve', data], contained);
    await second.exited;
    expect(second.lines().join()).toMatch(/STORE_IN_USE.*another container.*same process id/);
  });
});
