import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { carryRecord } from '@tacet/ca2a/extension';
import { readBody } from '@tacet/runtime/net';
import { flag } from '@tacet/runtime/settings';
import { a2aError, asObject, isSettled, type Json, type JsonObject, RpcError } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { beforeStopping } from '../signals.ts';
import { AnswerPrinter, oneLine, printJsonLine, stateOf } from './answers.ts';
import { type AgentCalls, calling, callSchema } from './calling.ts';
import { findRecord } from './saved-record.ts';

/** What fits in one request once it is in base64. */
const MAX_FILE_BYTES = (Limits.requestBytes / 4) * 3;

const schema = callSchema.extend({
  stream: flag.default(false),
  wait: flag.default(true),
  task: z.string().trim().optional(),
  context: z.string().trim().optional(),
  files: z.array(z.string()).default([]),
  save: z.string().optional(),
});

export const send: Run = async ({ args: [address = '', text], settings: read }) => {
  const settings = await read(schema);
  if (settings.stream && !settings.wait) throw new TacetError('CONFIG_ERROR', 'Give --stream or --no-wait, not both.');
  if (settings.save && !settings.wait) throw new TacetError('CONFIG_ERROR', 'Give --save or --no-wait, not both.');
  const parts: JsonObject[] = text === undefined ? [] : [{ text: text === '-' ? await readInput() : text }];
  for (const path of settings.files) parts.push(await filePart(path));
  if (parts.length === 0) throw new TacetError('CONFIG_ERROR', 'Give the text to send, or --file.');
  // This is what an unset variable gives, or a pipe from a command that failed.
  if (parts.length === 1 && parts[0]?.text === '') {
    throw new TacetError('CONFIG_ERROR', `${text ? 'Standard input' : 'The text'} is empty, so nothing was sent.`);
  }
  const ids = { messageId: randomUUID(), taskId: settings.task ?? '', contextId: settings.context ?? '' };
  const params = {
    message: { ...ids, role: 'ROLE_USER', parts },
    configuration: { returnImmediately: !settings.wait },
  };
  const saver = settings.save ? new (await import('./save.ts')).FileSaver(settings.save) : undefined;

  return calling(address, settings, async (link) => {
    const { agent, call, stream, checksCard, headers } = link;
    if (checksCard) await agent().card({ headers });
    const printer = new AnswerPrinter();
    async function* events(): AsyncGenerator<Json> {
      // Only the first answer has the record of a delegated send.
      let early: JsonObject = {};
      if (settings.stream) {
        yield* stream('SendStreamingMessage', params);
      } else {
        const result = await call('SendMessage', params);
        printer.take(result, { quietly: true });
        if (!settings.wait || printer.running === undefined) yield result;
        else early = asObject(result.task);
      }
      if (settings.wait && printer.running !== undefined)
        yield { task: carryRecord(early, await settled(printer.running, link)) };
    }
    // The task may go on, and its id is the way back to it.
    const brokenOff = (): void => {
      printer.endLine();
      saver?.finish({ broken: true });
      printer.finish();
    };
    const forget = beforeStopping(brokenOff);
    try {
      for await (const event of events()) {
        const started = settings.wait ? undefined : asObject(asObject(event).task).id;
        if (settings.json) printJsonLine(event);
        else if (started) console.log(oneLine(started));
        printer.take(event, { quietly: settings.json || started !== undefined });
        saver?.take(event);
      }
    } catch (error) {
      // This is the caller's only copy of a refusal's record.
      if (settings.json && error instanceof RpcError && findRecord(error.error)) printJsonLine({ error: error.error });
      brokenOff();
      throw error;
    } finally {
      forget();
    }
    printer.endLine();
    if (settings.wait && !settings.json && printer.silent) console.error('The agent sent no artifact and no message.');
    saver?.finish();
    return printer.finish({ quietly: settings.json });
  });
};

const LONGEST_PAUSE_MS = 30_000;

/** Waits for a task whose agent answered before it was done. Each call costs a token, so a stream is tried before asking in turns. */
async function settled(id: string, { call, stream }: AgentCalls): Promise<JsonObject> {
  if (!id) throw a2aError('INVALID_AGENT_RESPONSE', 'The agent answered with an unfinished task that has no id.');
  const isRunning = (task: JsonObject): boolean => ['submitted', 'working'].includes(stateOf(task));
  try {
    for await (const event of stream('SubscribeToTask', { id })) {
      const { task, statusUpdate } = asObject(event);
      if ((task ?? statusUpdate) && !isRunning(asObject(task ?? statusUpdate))) break;
    }
  } catch (error) {
    // The agent has no streams, or the task has just ended.
    if (!(error instanceof RpcError)) throw error;
  }
  for (let pause = 500; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    const task = await call('GetTask', { id });
    if (isSettled(asObject(task.status).state)) return task;
    if (!isRunning(task)) throw a2aError('INVALID_AGENT_RESPONSE', 'The agent does not say what state the task is in.');
    await sleep(pause);
  }
}

async function readInput(): Promise<string> {
  const bytes = await readBody(process.stdin, Limits.requestBytes);
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new TacetError('FILE_UNREADABLE', 'Standard input is not UTF-8 text. Send it with --file.');
  }
}

/** The folder stays out of the name, since it often holds the user's. */
async function filePart(path: string): Promise<JsonObject> {
  const { lookup } = await import('mime-types');
  const bytes = await readBody(createReadStream(path), MAX_FILE_BYTES).catch((error) => {
    const cause = (error as NodeJS.ErrnoException).code === 'ENOENT' ? 'There is no such file.' : messageOf(error);
    throw new TacetError('FILE_UNREADABLE', `Cannot attach ${path}. ${cause}`);
  });
  return {
    raw: bytes.toString('base64'),
    filename: basename(path),
    mediaType: lookup(path) || 'application/octet-stream',
  };
}
