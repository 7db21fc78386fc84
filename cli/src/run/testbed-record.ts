import { describeRecording, recorderSchema, startRecorder } from '@tacet/loadtest/testbed/recorder';
import type { Run } from '../command.ts';
import { printable } from '../output.ts';
import { stopSignal } from '../signals.ts';

export const record: Run = async ({ settings }) => {
  const options = await settings(recorderSchema);
  const stopped = stopSignal();
  let last = '';
  const recorder = await startRecorder(options, (message) => {
    if (message !== last) console.error(`warning: ${printable(message)}`);
    last = message;
  });
  for (const [name, url] of Object.entries(recorder.urls)) console.log(`${printable(name)} ${url}`);
  console.error(`Point your callers at these URLs. Recording to ${printable(options.out)} until Ctrl-C.`);
  try {
    await Promise.race([stopped, recorder.failed]);
  } finally {
    console.error(`Calls recorded: ${await recorder.close()}.`);
  }
  console.error(printable(describeRecording(options.out)));
};
