// A paddle learns to catch a falling ball:  HEADRACE_TOKEN=... node catch.js [URL]
import { io } from "socket.io-client";

class Catch {
  reset() {
    [this.paddle, this.ball, this.height] = [0, Math.random() * 2 - 1, 1];
    return this.state();
  }

  step(action) {
    this.paddle += (action - 1) * 0.2; // left, stay or right
    this.height -= 1 / 8;
    const terminated = this.height <= 0;
    const reward = terminated && Math.abs(this.paddle - this.ball) < 0.2 ? 1 : 0;
    return { next_state: this.state(), reward, terminated, truncated: false };
  }

  state() {
    return [this.paddle, this.ball, this.height];
  }
}

process.on("uncaughtException", (error) => {
  console.error(error.message);
  process.exit(1);
});

const socket = io(process.argv[2] ?? "http://127.0.0.1:8765", {
  auth: { token: process.env.HEADRACE_TOKEN },
  transports: ["websocket"],
  reconnection: false,
});
await new Promise((resolve, reject) => socket.on("connect", resolve).on("connect_error", reject));

async function ask(event, payload) {
  const answer = await socket.timeout(120_000).emitWithAck(event, payload);
  if (answer.error) throw new Error(answer.error);
  return answer;
}

await ask("session", {
  project: "catch",
  algo: "dqn",
  observation_space: { type: "box", low: [null, -1, 0], high: [null, 1, 1] },
  action_space: { type: "discrete", n: 3 },
  settings: { steps: 10_000 },
});

const game = new Catch();
for (let finished = false; !finished; ) {
  let state = game.reset();
  let { action } = await ask("predict", { state });
  while (action !== null) {
    const step = game.step(action);
    ({ action, finished } = await ask("train_and_predict", { state, action, ...step }));
    state = step.next_state;
  }
}

// The game is faster than the learner, which never makes it wait.
while ((await ask("status", {})).updates_owed) await new Promise((resolve) => setTimeout(resolve, 50));

let caught = 0;
for (let ball = 0; ball < 100; ball++) {
  let step = { next_state: game.reset() };
  while (!step.terminated) step = game.step((await ask("predict", { state: step.next_state, greedy: true })).action);
  caught += step.reward;
}
console.log(`Caught ${caught} of 100`);
socket.close();
