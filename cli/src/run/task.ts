import { integer } from '@tacet/runtime/settings';
import { asObject, type JsonObject, objectsIn, TASK_STATES } from '@tacet/shared/a2a';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { table } from '../output.ts';
import { AnswerPrinter, oneLine, printJsonLine, stateOf } from './answers.ts';
import { calling, callSchema } from './calling.ts';

const showing =
  (method: 'GetTask' | 'CancelTask'): Run =>
  async ({ args: [address = '', id = ''], settings: read }) => {
    const settings = await read(callSchema.extend({ save: z.string().optional() }));
    const saver = settings.save ? new (await import('./save.ts')).FileSaver(settings.save) : undefined;
    await calling(address, settings, async ({ call }) => {
      const task = await call(method, { id: id.trim() });
      saver?.take({ task });
      saver?.finish();
      if (settings.json) return printJsonLine(task);
      const printer = new AnswerPrinter();
      printer.take({ task });
      printer.endLine();
      printer.finish();
    });
  };

export const get = showing('GetTask');
export const cancel = showing('CancelTask');

const STATES = new Map(TASK_STATES.slice(1).map((state) => [stateOf({ status: { state } }), state]));

const listSchema = callSchema.extend({
  context: z.string().trim().optional(),
  state: z.enum([...STATES.keys()]).optional(),
  limit: integer(1).default(50),
});

export const list: Run = async ({ args: [address = ''], settings: read }) => {
  const settings = await read(listSchema);
  await calling(address, settings, async ({ call }) => {
    const tasks: JsonObject[] = [];
    const query = { contextId: settings.context, status: STATES.get(settings.state ?? '') ?? null, historyLength: 0 };
    let page: JsonObject = {};
    do {
      const pageSize = Math.min(100, settings.limit - tasks.length);
      page = await call('ListTasks', { ...query, pageSize, pageToken: page.nextPageToken ?? '' });
      tasks.push(...objectsIn(page.tasks));
    } while (page.nextPageToken && objectsIn(page.tasks).length > 0 && tasks.length < settings.limit);

    if (settings.json) return printJsonLine(tasks);
    if (tasks.length === 0) return console.error('No tasks.');
    const rows = tasks.map((task) => [
      oneLine(task.id),
      stateOf(task),
      oneLine(asObject(task.status).timestamp),
      oneLine(task.contextId),
    ]);
    console.log(table([['TASK', 'STATE', 'UPDATED', 'CONTEXT'], ...rows]));
    if (page.nextPageToken) console.error('There are more. Raise --limit to see them.');
  });
};
