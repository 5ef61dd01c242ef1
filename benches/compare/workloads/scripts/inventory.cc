// Input for the compiler, which instantiates the containers for each type. It is never run.
#include <map>
#include <string>
#include <vector>

template <typename Item> std::size_t restock(const Item &item) {
    std::map<std::string, std::vector<Item>> shelves;
    shelves["new"].push_back(item);
    return shelves.size();
}

int main() { return static_cast<int>(restock(1) + restock(std::string("bolt"))); }
