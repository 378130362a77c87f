package bufpool

import "testing"

func TestClassesFitAndWasteLittle(t *testing.T) {
	capacities := map[int]int{}
	for size := minPooled; size < 1<<30; size += 1 + size/100 {
		class, capacity := classOf(size)
		if again, _ := classOf(capacity); capacity < size || capacity > size+size/8 || again != class {
			t.Fatalf("size %d has capacity %d in class %d, and returns to class %d", size, capacity, class, again)
		}
		if known, seen := capacities[class]; seen && known != capacity {
			t.Fatalf("class %d has capacities %d and %d", class, known, capacity)
		}
		capacities[class] = capacity
	}
}

func TestSliceOfAnotherCapacityIsNotPooled(t *testing.T) {
	Put(make([]byte, minPooled+1))
	if b := Get(minPooled + 2); len(b) != minPooled+2 {
		t.Errorf("Get returned %d bytes", len(b))
	}
}
